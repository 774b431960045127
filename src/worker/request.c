/* request.c: the table of requests in hand. Runs in a worker. Places in it are used again and
 * never freed, so a request costs no allocation; `concurrency`, `batch` and LINGERING_MAX bound
 * their number. */
#include "worker/request.h"

#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "wire/pack.h"

/* A handle is a place in the table, below a count of the uses of that place. */
#define PLACE_BITS (UINTPTR_MAX > UINT32_MAX ? 28 : 20)
#define ONE_USE ((uintptr_t)1 << PLACE_BITS)

enum {
    ZONE_CHUNK_BYTES = 1024,
    KEPT_COPY_BYTES = 4096,
};

static struct request **places;
static size_t place_count;
static SLIST_HEAD(, request) free_places;
static struct request *blocking;
static struct request *others; /* by attempt, oldest first */
static struct request *holder;

static struct mw_request *handle_of(uintptr_t number)
{
    return (struct mw_request *)number; /* NOLINT(performance-no-int-to-ptr): never followed */
}

static struct request *take_place(void)
{
    struct request *request = SLIST_FIRST(&free_places);

    if (request != NULL) {
        SLIST_REMOVE_HEAD(&free_places, in_free);
    } else {
        assert(place_count < ONE_USE);
        request = xcalloc(1, sizeof(*request));
        request->handle = handle_of(place_count);
        places = xreallocarray(places, place_count + 1, sizeof(struct request *));
        places[place_count++] = request;
    }

    uintptr_t number = (uintptr_t)request->handle + ONE_USE;
    request->handle = handle_of(number >= ONE_USE ? number : number + ONE_USE);
    return request;
}

static void free_place(struct request *request)
{
    record_release(&(struct record){.storage = request->storage});
    if (request->caller_items != NULL)
        caller_items_destroy(&request->caller_items);
    if (request->copy.size > KEPT_COPY_BYTES)
        buf_release(&request->copy);
    if (request->plain.data != NULL)
        buf_release(&request->plain);
    if (request->list.data != NULL || request->list.failed)
        buf_release(&request->list);
    if (request->zone != NULL && (request->has_params || request->has_info))
        msgpack_zone_clear(request->zone);
    SLIST_INSERT_HEAD(&free_places, request, in_free);
}

static void free_with_members(struct request *request)
{
    if (request_is_batch(request)) {
        for (size_t i = 0; i < request->member_count; i++)
            free_place(request->members[i]);
        free(request->members);
        request->members = NULL;
        request->member_count = 0;
    }
    free_place(request);
}

/* The next offer will overwrite the scratch space. */
static void copy_out(struct request *request)
{
    const size_t wrapping = request->batch != NULL;

    buf_clear(&request->copy);
    buf_append(&request->copy, request->allow.data, request->allow.size);
    buf_append(&request->copy, request->meta.data, request->meta.size);
    buf_append(&request->copy, request->kwargs.data, request->kwargs.size);
    buf_append(&request->copy, "\x91", wrapping); /* an array of one */
    buf_append(&request->copy, request->params.data, request->params.size);
    request->params.size += wrapping;
    if (request->copy.failed)
        abort(); /* as xmalloc would */
    request->allow.data = request->copy.data;
    request->meta.data = request->allow.data + request->allow.size;
    request->kwargs.data = request->meta.data + request->meta.size;
    request->params.data = request->kwargs.data + request->kwargs.size;
}

static struct request *create(const struct offer *offer, int64_t now_ns)
{
    struct request *request = take_place();

    request->method = offer->method;
    request->attempt = offer->record.id;
    request->head = offer->head;
    memcpy(request->job, offer->job.data, offer->job.size);
    request->job[offer->job.size] = '\0';
    request->allow = offer->allow;
    request->meta = offer->meta;
    request->kwargs = offer->kwargs;
    request->params = offer->params;
    request->storage = offer->record.storage;
    request->started_ns = request->timed_ns = now_ns;
    request->in_handler = true;
    request->ended = request->cancelled = request->has_params = request->has_info = false;
    request->cut_short = request->overdue = request->answered_early = request->lingers = false;
    request->on_cancel = NULL;
    request->yields = offer->method->streams && !offer->method->marks_streams_;
    request->has_sent = request->has_refused = request->uses_on_room = false;
    request->credit = ITEM_CREDIT;
    request->list_count = 0;
    request->on_room = NULL;
    request->batch = NULL;
    return request;
}

struct request *request_begin(struct offer *offer, int64_t now_ns)
{
    struct request *request = create(offer, now_ns);

    if (request_is_batch(request))
        request->members = xcalloc(request->head.member_count, sizeof(struct request *));
    if (request->method->deferred) {
        if (request->storage.bytes.data == NULL && !request_is_batch(request))
            copy_out(request);
        HASH_ADD(hh, others, attempt, sizeof(request->attempt), request);
    } else {
        blocking = request;
    }
    request_hold(request, now_ns);
    return request;
}

struct request *request_begin_member(struct request *batch, const struct offer *offer)
{
    struct request *member = create(offer, batch->started_ns);

    member->batch = batch;
    batch->members[batch->member_count++] = member;
    copy_out(member);
    HASH_ADD(hh, others, attempt, sizeof(member->attempt), member);
    return member;
}

static void drop_ended_members(struct request *batch)
{
    const size_t count = batch->member_count;

    batch->member_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (batch->members[i]->ended)
            free_place(batch->members[i]);
        else
            batch->members[batch->member_count++] = batch->members[i];
    }
}

void request_close_ranks(struct request *batch)
{
    drop_ended_members(batch);
    buf_clear(&batch->copy);
    pack_array(&batch->copy, 1);
    pack_array(&batch->copy, batch->member_count);
    for (size_t i = 0; i < batch->member_count; i++) {
        const struct span params = batch->members[i]->params;

        buf_append(&batch->copy, params.data + 1, params.size - 1);
    }
    if (batch->copy.failed)
        abort(); /* as xmalloc would */
    batch->params = buf_span(&batch->copy);
}

bool request_is_paused(void)
{
    return blocking != NULL;
}

void request_leave_handler(struct request *request, int64_t now_ns)
{
    request->in_handler = false;
    request->held_ns = now_ns - request->started_ns;
    request_hold(NULL, now_ns);
    if (request->ended)
        free_with_members(request);
}

static void end(struct request *request, int64_t now_ns)
{
    request->ended = true;
    inbox_withdraw(&request->cancellation);
    inbox_withdraw(&request->room);
    if (request->lingers)
        runtime.page->lingering--;
    if (request == blocking)
        blocking = NULL;
    else
        HASH_DELETE(hh, others, request);
    if (request == holder)
        request_hold(NULL, now_ns);
    atomic_store_explicit(&runtime.page->served,
                          atomic_load_explicit(&runtime.page->served, memory_order_relaxed) +
                              !request_is_batch(request),
                          memory_order_relaxed);
}

void request_end(struct request *request, int64_t now_ns)
{
    for (size_t i = 0; i < request->member_count; i++)
        if (!request->members[i]->ended)
            end(request->members[i], now_ns);
    end(request, now_ns);
    if (!request->in_handler && request->batch == NULL)
        free_with_members(request);
}

struct request *request_find(const struct mw_request *handle)
{
    size_t place = (uintptr_t)handle % ONE_USE;
    struct request *request = place < place_count ? places[place] : NULL;

    return request != NULL && request->handle == handle && !request->ended ? request : NULL;
}

struct request *request_lock(const struct mw_request *handle, const char *function,
                             enum caller_rule rule)
{
    if (!runtime_admits(function, rule))
        return NULL;
    runtime_lock();

    struct request *request = request_find(handle);
    if (request == NULL) {
        runtime_unlock();
        refuse(MW_DENIED, "%s: %s", function,
               handle != NULL ? "the request has already been answered" : "the request is NULL");
    }
    return request;
}

struct request *request_lock_site(const struct mw_request *handle, const char *function,
                                  enum caller_rule rule)
{
    struct request *request = request_lock(handle, function, rule);

    if (request == NULL || request->method->site_)
        return request;
    runtime_unlock();
    refuse(MW_DENIED, "%s: the method does not serve a site", function);
    return NULL;
}

void request_hold(struct request *request, int64_t now_ns)
{
    holder = request != NULL && request->batch != NULL ? request->batch : request;
    page_stamp(runtime.page, holder != NULL ? holder->attempt : 0, now_ns);
}

void request_rest(void)
{
    request_hold(blocking, blocking != NULL ? clock_now_ns() : 0);
}

void request_enter_callback(struct request *request)
{
    request_hold(request, clock_now_ns());
    runtime_unlock();
}

void request_leave_callback(void)
{
    runtime_leave_if_stray();
    runtime_lock();
    request_hold(NULL, clock_now_ns());
}

void mw_hold(struct mw_request *handle)
{
    if (!runtime_admits(__func__, MAIN_THREAD))
        return;
    runtime_lock();

    struct request *request = request_find(handle);
    if (request != holder)
        request_hold(request, clock_now_ns());
    runtime_unlock();
}

const struct request *request_holder(void)
{
    return holder;
}

int64_t request_deadline_ns(const struct request *request)
{
    const struct request *runner = request->batch != NULL ? request->batch : request;

    return MIN(request->head.caller_deadline_ns, runner->timed_ns + runner->head.timeout_ns);
}

void request_restart_time(struct request *request, int64_t now_ns)
{
    request->timed_ns = now_ns;
    request->info.deadline_ns = request_deadline_ns(request);
}

static msgpack_zone *zone_of(struct request *request)
{
    if (request->zone == NULL)
        request->zone = msgpack_zone_new(ZONE_CHUNK_BYTES);
    return request->zone;
}

void *request_allocate(struct request *request, size_t size)
{
    return zone_of(request) != NULL ? msgpack_zone_malloc(request->zone, size) : NULL;
}

bool request_decode(struct request *request, struct span encoded, msgpack_object *value)
{
    return zone_of(request) != NULL &&
           msgpack_unpack(encoded.data, encoded.size, NULL, request->zone, value) ==
               MSGPACK_UNPACK_SUCCESS;
}

struct request *request_find_attempt(uint64_t attempt)
{
    struct request *request;

    if (blocking != NULL && blocking->attempt == attempt)
        return blocking;
    HASH_FIND(hh, others, &attempt, sizeof(attempt), request);
    return request;
}

static void deliver_cancellation(struct delivery *delivery)
{
    struct request *request = CONTAINER_OF(delivery, struct request, cancellation);
    mw_cancel_callback *callback = request->on_cancel;
    struct mw_request *handle = request->handle;
    void *context = request->cancel_context;

    (void)request_notice_cancel(request);
    request_enter_callback(request);
    callback(context, handle);
    request_leave_callback();
}

static void post_cancellation(struct request *request)
{
    inbox_withdraw(&request->cancellation);
    request->cancellation.deliver = deliver_cancellation;
    if (request->cancelled && request->on_cancel != NULL)
        inbox_post(&request->cancellation);
}

void request_cancel(uint64_t attempt, bool overdue)
{
    struct request *request = request_find_attempt(attempt);

    if (request == NULL)
        return;
    overdue &= request->method->site_;
    if (overdue ? request->overdue : request->cancelled || request->answered_early)
        return;
    if (request->lingers && !request->cancelled)
        request_restart_time(request, clock_now_ns());
    request->cancelled = true;
    request->overdue = overdue;
    post_cancellation(request);
    if (request->on_room != NULL) {
        inbox_withdraw(&request->room);
        inbox_post(&request->room);
    }
}

bool request_notice_cancel(struct request *request)
{
    if (request != NULL)
        request->cut_short = request->cancelled;
    return request == NULL || request->cancelled;
}

static void cut_short(struct request *request)
{
    request_cancel(request->attempt, true);
    request->cut_short = true;
}

void request_cancel_all(void)
{
    if (blocking != NULL)
        cut_short(blocking);
    for (struct request *request = others; request != NULL; request = request->hh.next)
        cut_short(request);
}

enum mw_code mw_on_cancel(struct mw_request *handle, mw_cancel_callback *callback, void *context)
{
    struct request *request = request_lock(handle, __func__, MAIN_THREAD);

    if (request == NULL)
        return MW_DENIED;
    request->on_cancel = callback;
    request->cancel_context = context;
    post_cancellation(request);
    runtime_unlock();
    return MW_OK;
}

void request_note_admission(uint64_t attempt, bool granted)
{
    struct request *request = request_find_attempt(attempt);

    if (request != NULL)
        request->admission = granted ? ADMISSION_GRANTED : ADMISSION_REFUSED;
}
