/* orders.c: check job.submit, job.cancel and job.retry, and carry them out in the next batch. */
#include "orders.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "batch.h"
#include "clock.h"
#include "options.h"
#include "outcomes.h"
#include "record.h"
#include "refusal.h"
#include "retention.h"
#include "services/common/util.h"
#include "services/common/values.h"
#include "settings.h"
#include "waiters.h"

#define BACKOFF_DEFAULT_MS SECOND_MS

enum {
    ID_MAX = 255,
    RETRIES_MAX = 1000000,
};

enum finding {
    FOUND_NOTHING_TO_DO,
    FOUND_WORK, /* and did it */
    FOUND_CONFLICT,
    FOUND_NO_ROOM,
    FOUND_TOO_LARGE, /* for there ever to be room */
};

struct order {
    struct mw_request *request;
    const struct order_kind *kind;
    char *id;
    enum finding finding;

    const char *method; /* these are a submit's */
    msgpack_object params, kwargs;
    int64_t delay_ms, retries, backoff_ms;
    STAILQ_ENTRY(order) entry;
};

struct order_kind {
    enum finding (*write)(const struct order *order);
    void (*answer)(const struct order *order);
};

static STAILQ_HEAD(, order) orders = STAILQ_HEAD_INITIALIZER(orders);

static void place(const struct order *order)
{
    struct order *copy = zeroed(sizeof(*copy));

    *copy = *order;
    STAILQ_INSERT_TAIL(&orders, copy, entry);
    batch_soon();
}

/* Past the last stored value, the next is nil. */
static bool next_is_same(msgpack_object_bin bytes, size_t *offset, msgpack_object value)
{
    msgpack_unpacked stored;

    if (*offset == bytes.size)
        return value.type == MSGPACK_OBJECT_NIL;
    msgpack_unpacked_init(&stored);
    bool same =
        msgpack_unpack_next(&stored, bytes.ptr, bytes.size, offset) == MSGPACK_UNPACK_SUCCESS &&
        values_are_same(stored.data, value);
    msgpack_unpacked_destroy(&stored);
    return same;
}

static bool is_same_job(const struct order *order, const char *method, msgpack_object_bin arguments)
{
    size_t offset = 0;

    return strcmp(method, order->method) == 0 && next_is_same(arguments, &offset, order->params) &&
           next_is_same(arguments, &offset, order->kwargs);
}

static void insert(const struct order *order, msgpack_object meta, msgpack_object params)
{
    const int64_t now_ms = wall_ms();
    const bool delayed = order->delay_ms > 0;

    DB_RUN("INSERT INTO jobs (id, method, state, submitted, due, retries, backoff)"
           " VALUES (?, ?, ?, ?, ?, ?, ?)",
           mw_text(order->id), mw_text(order->method), mw_int(delayed ? JOB_DELAYED : JOB_QUEUED),
           mw_int(now_ms), delayed ? mw_int(now_ms + order->delay_ms + 1) : mw_nil(),
           mw_int(order->retries), mw_int(order->backoff_ms));
    DB_RUN("INSERT INTO inputs VALUES (?, ?, ?)", mw_int(db_last_row()), meta, params);
}

static enum finding write_submit(const struct order *order)
{
    sqlite3_stmt *twin = DB_QUERY(
        "SELECT method, params FROM jobs JOIN inputs USING (seq) WHERE id = ?", mw_text(order->id));
    msgpack_sbuffer bytes = {0};

    if (db_next(twin))
        return is_same_job(order, db_text(twin, 0), db_bytes(twin, 1)) ? FOUND_NOTHING_TO_DO
                                                                       : FOUND_CONFLICT;
    encode(&bytes, mw_info(order->request)->meta);

    size_t meta_size = bytes.size;
    encode(&bytes, order->params);
    if (order->kwargs.type != MSGPACK_OBJECT_NIL)
        encode(&bytes, order->kwargs);

    enum finding finding = FOUND_WORK;
    if (!retention_could_fit(bytes.size))
        finding = FOUND_TOO_LARGE;
    else if (!retention_make_room(bytes.size))
        finding = FOUND_NO_ROOM;
    else
        insert(order, mw_bytes(bytes.data, meta_size),
               mw_bytes(bytes.data + meta_size, bytes.size - meta_size));
    msgpack_sbuffer_destroy(&bytes);
    return finding;
}

static void answer_submit(const struct order *order)
{
    if (order->finding == FOUND_CONFLICT)
        refuse(order->request, MW_BAD_REQUEST,
               "the job \"%s\" exists, with another method or other parameters", order->id);
    else if (order->finding == FOUND_TOO_LARGE)
        refuse(order->request, MW_TOO_LARGE,
               "the job is too large for the store; jobs.max_size is %" PRId64 " bytes",
               settings.max_size);
    else if (order->finding == FOUND_NO_ROOM)
        refuse(order->request, MW_OVERLOADED,
               "the job store is full: jobs that have not ended leave no room within jobs.max_size "
               "(%" PRId64 " bytes)",
               settings.max_size);
    else
        mw_return(order->request, mw_text(order->id));
}

/* In order of time, so that the index grows at its end; and never a number to JSON. */
static char *fresh_id(void)
{
    static uint32_t count;
    char id[32];

    if (count == 0 && getrandom(&count, sizeof(count), GRND_NONBLOCK) != sizeof(count))
        count = (uint32_t)steady_us();
    return copy_bytes(id, (size_t)snprintf(id, sizeof(id), "j%011" PRIx64 "%08" PRIx32,
                                           (uint64_t)wall_ms(), ++count));
}

static bool check_method(struct mw_request *request, const char *name)
{
    const struct method *method = catalog_find(name);

    if (method == NULL || !method->served)
        catalog_expire();
    if (!catalog_refresh()) {
        refuse(request, MW_UNAVAILABLE, "the router did not list its methods");
        return false;
    }
    method = catalog_find(name);
    if (method != NULL && method->served)
        return true;
    if (method != NULL && method->is_servers)
        refuse(request, MW_BAD_REQUEST, "%s is the server's own method, and cannot be a job", name);
    else
        refuse(request, MW_NOT_FOUND, "there is no method named \"%.255s\"", name);
    return false;
}

static bool check_submit(struct order *order)
{
    const char *fault = settle_arguments(&order->params, &order->kwargs);

    if (fault != NULL)
        refuse(order->request, MW_BAD_REQUEST, "%s", fault);
    else if (order->id != NULL && strlen(order->id) > ID_MAX)
        refuse(order->request, MW_BAD_REQUEST, "id may be %d bytes long at most", ID_MAX);
    else if (order->delay_ms > YEAR_MS || order->backoff_ms > YEAR_MS)
        refuse(order->request, MW_BAD_REQUEST, "delay_ms and backoff_ms may be 365 days at most");
    else if (order->retries > RETRIES_MAX)
        refuse(order->request, MW_BAD_REQUEST, "retries may be %d at most", RETRIES_MAX);
    else
        return check_method(order->request, order->method);
    return false;
}

void job_submit(struct mw_request *request)
{
    static const struct order_kind kind = {write_submit, answer_submit};
    const char *method = NULL;
    msgpack_object params = mw_array(NULL, 0), kwargs = mw_nil(), options = mw_nil();
    char *id = NULL;
    int64_t delay_ms = 0, retries = 0, backoff_ms = BACKOFF_DEFAULT_MS;

    bool readable = MW_ARGS(request, MW_ARG(method), MW_OPTIONAL(params), MW_OPTIONAL(options)) &&
                    READ_OPTIONS(request, options, TEXT_OPTION(id), MW_ARG(delay_ms),
                                 MW_ARG(retries), MW_ARG(backoff_ms), MW_ARG(kwargs));
    struct order order = {.request = request,
                          .kind = &kind,
                          .id = id,
                          .method = method,
                          .params = params,
                          .kwargs = kwargs,
                          .delay_ms = delay_ms,
                          .retries = retries,
                          .backoff_ms = backoff_ms};
    if (!readable || !check_submit(&order)) {
        free(id);
        return;
    }
    if (id == NULL)
        order.id = fresh_id();
    place(&order);
}

static enum finding write_cancel(const struct order *order)
{
    const struct attempt *attempt = attempt_find(order->id);
    int64_t attempts =
        db_number(DB_QUERY("SELECT attempts FROM jobs WHERE id = ?", mw_text(order->id)), 0);
    msgpack_sbuffer error = {0};

    outcomes_encode_error(&error, MW_CANCELLED, "the job was cancelled", attempts > 0);
    int changed = DB_RUN("UPDATE jobs SET state = ?, due = NULL, ended = ?, error = ?,"
                         " progress = coalesce(?, progress) WHERE id = ? AND ended IS NULL",
                         mw_int(JOB_CANCELLED), mw_int(wall_ms()), mw_bytes(error.data, error.size),
                         attempt != NULL ? mw_bytes(attempt->progress.data, attempt->progress.size)
                                         : mw_nil(),
                         mw_text(order->id));
    msgpack_sbuffer_destroy(&error);
    return changed > 0 ? FOUND_WORK : FOUND_NOTHING_TO_DO;
}

static void answer_cancel(const struct order *order)
{
    if (order->finding == FOUND_WORK)
        waiters_announce_end(order->id);
    record_answer(order->request, order->id);
}

static enum finding write_retry(const struct order *order)
{
    int64_t state =
        db_number(DB_QUERY("SELECT state FROM jobs WHERE id = ?", mw_text(order->id)), JOB_QUEUED);

    if (state <= JOB_DONE)
        return state == JOB_DONE ? FOUND_CONFLICT : FOUND_NOTHING_TO_DO;
    DB_RUN("UPDATE jobs SET state = ?, ended = NULL, failures = 0, losses = 0, progress = NULL, "
           "error = NULL WHERE id = ?",
           mw_int(JOB_QUEUED), mw_text(order->id));
    return FOUND_WORK;
}

static void answer_retry(const struct order *order)
{
    if (order->finding == FOUND_CONFLICT)
        refuse(order->request, MW_BAD_REQUEST,
               "the job \"%s\" is done; only one that has failed or was cancelled can be retried",
               order->id);
    else
        record_answer(order->request, order->id);
}

static const struct order_kind cancel_kind = {write_cancel, answer_cancel};
static const struct order_kind retry_kind = {write_retry, answer_retry};

static void place_for_job(struct mw_request *request, const struct order_kind *kind)
{
    const char *id = NULL;
    struct record record;

    if (!MW_ARGS(request, MW_ARG(id)) || !record_read_for(request, id, &record))
        return;
    db_finish();
    place(&(struct order){.request = request, .kind = kind, .id = copy_bytes(id, strlen(id))});
}

void job_cancel(struct mw_request *request)
{
    place_for_job(request, &cancel_kind);
}

void job_retry(struct mw_request *request)
{
    place_for_job(request, &retry_kind);
}

void orders_write(void)
{
    struct order *order;

    STAILQ_FOREACH (order, &orders, entry)
        order->finding = order->kind->write(order);
}

void orders_stop_attempts(bool committed)
{
    const struct order *order;

    STAILQ_FOREACH (order, &orders, entry) {
        struct attempt *attempt = order->kind == &cancel_kind ? attempt_find(order->id) : NULL;

        if (committed && attempt != NULL && order->finding == FOUND_WORK)
            attempt_cancel(attempt);
    }
}

void orders_settle(bool committed)
{
    struct order *order;

    while ((order = STAILQ_FIRST(&orders)) != NULL) {
        STAILQ_REMOVE_HEAD(&orders, entry);
        if (committed)
            order->kind->answer(order);
        else
            refuse(order->request, MW_UNAVAILABLE, "%s", db_trouble());
        free(order->id);
        free(order);
    }
}
