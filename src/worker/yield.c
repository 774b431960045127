/* yield.c: keep a handler that streams to its reader's pace. Runs in a worker. A handler waits
 * after an item and not before it, so that what it has made is in the ring if it then dies. */
#include "worker/yield.h"

#include "worker/outbox.h"
#include "worker/reply.h"
#include "worker/wait.h"

#define REPORT_EVERY_NS (10 * MILLISECOND)

/* Code that the loop has called gets no new credit until it returns, so the loop always turns. */
static bool may_wait(const struct request *request)
{
    return !runtime_on_main_thread() ||
           (request->in_handler && !request->method->deferred && !request->uses_on_room);
}

/* A list has no reader to wait for. Its credit only says when to let the loop turn. */
static void catch_up(struct request *request)
{
    if (!request_streams(request))
        request->credit = ITEM_CREDIT;
    outbox_flush();
    inbox_collect();
}

static void post_room(struct request *request)
{
    inbox_withdraw(&request->room);
    if (request->on_room == NULL)
        return;
    if (request->cancelled || request->credit > 0 || !request_streams(request))
        inbox_post(&request->room);
}

void yield_note_credit(uint64_t attempt, struct span body)
{
    struct request *request = request_find_attempt(attempt);
    int64_t credit = 0;

    if (body.size != sizeof(credit))
        runtime_check_channel(CHANNEL_CORRUPT);
    if (request == NULL)
        return;
    memcpy(&credit, body.data, sizeof(credit));
    if (request->credit <= 0)
        request_restart_time(request, clock_now_ns());
    request->credit += credit;
    post_room(request);
}

static bool is_over(void *handle)
{
    const struct request *request = request_find(handle);

    return request == NULL || request->cancelled || (request->credit > 0 && !outbox_owes());
}

/* The router keeps this wait's deadline, and cancels the request when that passes. */
static enum mw_code wait_for_reader(struct mw_request *handle)
{
    const struct request *request = request_find(handle);

    if (request->credit <= 0 && runtime_on_main_thread())
        outbox_send(RECORD_WAITING, request->attempt, NULL, 0);
    return wait_for(&(struct wait){.is_over = is_over, .context = handle, .deadline_ns = NEVER});
}

static enum mw_code await_room(struct mw_request *handle)
{
    enum mw_code code = MW_OK;

    catch_up(request_find(handle));
    if (!is_over(handle))
        code = wait_for_reader(handle);
    if (request_notice_cancel(request_find(handle)))
        return explain(MW_CANCELLED, "the request was cancelled");
    return code;
}

static bool is_in_ring(void *context UNUSED)
{
    return !outbox_owes();
}

/* The router empties the ring whatever a reader does, so even the loop can afford this wait. The
 * supervisor keeps its deadline: it ends a router that has been stuck for router_timeout. */
static void await_ring(const struct request *request)
{
    if (request_streams(request) && outbox_owes())
        (void)wait_for(
            &(struct wait){.is_over = is_in_ring, .deadline_ns = NEVER, .is_deaf = true});
}

/* An item is progress, in a list too. */
static void note_item(struct request *request)
{
    const int64_t now_ns = clock_now_ns();

    if (request_streams(request)) {
        request_restart_time(request, now_ns);
    } else if (now_ns - request->reported_ns >= REPORT_EVERY_NS) {
        request->reported_ns = now_ns;
        (void)outbox_try(RECORD_LISTED, request->attempt, NULL, 0);
    }
}

static enum mw_code check_room(struct request *request)
{
    if (request->answered_early)
        return refuse(MW_DENIED, "mw_yield: the request has already been answered");
    if (request_notice_cancel(request))
        return explain(MW_CANCELLED, "the request was cancelled");
    request->has_refused = request_streams(request) && request->credit <= 0;
    return request->has_refused ? explain(MW_OVERLOADED, "the stream's reader is behind") : MW_OK;
}

static enum mw_code yield(struct request *request, const msgpack_object *item)
{
    struct mw_request *handle = request->handle;
    const bool waits = may_wait(request);
    /* Another thread may have spent the credit. */
    enum mw_code code = waits && request->credit <= 0 && !request->answered_early
                            ? await_room(handle)
                            : check_room(request);

    if (code == MW_OK)
        code = reply_item(request, item);
    if (code != MW_OK)
        return code;
    note_item(request);
    if (waits)
        return await_room(handle);
    await_ring(request);
    return MW_OK;
}

/* As request_lock; from now on the request is known to stream. */
static struct request *lock_stream(struct mw_request *handle, const char *function,
                                   enum caller_rule rule)
{
    struct request *request = request_lock(handle, function, rule);

    if (request != NULL && (request_is_batch(request) || request->batch != NULL)) {
        runtime_unlock();
        refuse(MW_DENIED, "%s: a batch cannot stream", function);
        return NULL;
    }
    if (request != NULL)
        request->yields = true;
    return request;
}

enum mw_code mw_yield(struct mw_request *handle, msgpack_object item)
{
    struct request *request = lock_stream(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return MW_DENIED;

    const enum mw_code code = yield(request, &item);
    runtime_unlock();
    return code;
}

bool mw_has_room(struct mw_request *handle)
{
    struct request *request = lock_stream(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return false;
    if (may_wait(request))
        catch_up(request);

    const bool has = !request_notice_cancel(request) && request->credit > 0;
    runtime_unlock();
    return has;
}

static void deliver_room(struct delivery *delivery)
{
    struct request *request = CONTAINER_OF(delivery, struct request, room);
    mw_room_callback *callback = request->on_room;
    struct mw_request *handle = request->handle;
    void *context = request->room_context;

    if (!request_streams(request))
        request->credit = ITEM_CREDIT;
    if (!request_notice_cancel(request) && request->credit <= 0)
        return;
    request->on_room = NULL;
    request_enter_callback(request);
    callback(context, handle);
    request_leave_callback();
    request = request_find(handle);
    if (request != NULL)
        reply_if_silent(request);
}

enum mw_code mw_on_room(struct mw_request *handle, mw_room_callback *callback, void *context)
{
    struct request *request = lock_stream(handle, __func__, MAIN_THREAD);

    if (request == NULL)
        return MW_DENIED;
    request->uses_on_room = true;
    request->on_room = callback;
    request->room_context = context;
    request->room.deliver = deliver_room;
    post_room(request);
    runtime_unlock();
    return MW_OK;
}
