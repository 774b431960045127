/* requests.c: match answers to requests, and see that each has exactly one, in time. */
#include "requests.h"

#include <inttypes.h>

#include "acks.h"
#include "base/alloc.h"
#include "base/text.h"
#include "checker.h"
#include "connection.h"
#include "items.h"
#include "scenario.h"
#include "stats.h"
#include "traffic.h"
#include "violations.h"
#include "wire/answer.h"
#include "wire/message.h"
#include "wire/pack.h"

enum {
    PADDING_STARTS = 4093
};

static struct request *requests;
static uint64_t last_serial;
static uint32_t open_count;
static char noise[PADDING_MAX + PADDING_STARTS];

void requests_init(void)
{
    struct rng rng = {run.options.seed};

    requests = xcalloc(WITNESS_SLOTS, sizeof(*requests));
    for (size_t i = 0; i < sizeof(noise); i++)
        noise[i] = (char)rng_below(&rng, 256);
}

struct span requests_padding(const struct request *request)
{
    return (struct span){noise + request->serial % PADDING_STARTS, request->spec.padding};
}

struct span requests_params(const struct request *request)
{
    static struct buf params;

    if (run.witness == NULL)
        return run.options.params.size > 0 ? run.options.params : span_of("\x90");
    buf_clear(&params);
    if (request->spec.method->batches)
        pack_array(&params, 1);
    pack_array(&params, 4);
    pack_uint(&params, request->spec.argument);
    pack_uint(&params, request->serial);
    pack_uint(&params, 0);
    pack_bin(&params, requests_padding(request));
    return buf_span(&params);
}

/* A run can come after the answer, so the runs are checked as late as can be. */
static void retire(struct request *request)
{
    if (request->state != REQUEST_FREE && run.witness != NULL)
        checker_check_runs(request);
    request->state = REQUEST_FREE;
}

struct request *requests_add(struct connection *conn, const struct request_spec *spec,
                             int64_t intended_ns)
{
    struct request *request;

    do
        request = &requests[++last_serial % WITNESS_SLOTS];
    while (request->state == REQUEST_OPEN);
    retire(request);
    *request = (struct request){
        .conn = conn,
        .spec = *spec,
        .serial = last_serial,
        .sent_ns = run.now_ns,
        .intended_ns = intended_ns,
        .moved_ns = run.now_ns,
        .lost_ns = run.lost_ns,
        .state = REQUEST_OPEN,
    };
    if (run.witness != NULL) {
        struct witness_slot *slot = witness_slot(run.witness, last_serial);

        memset(slot->hops, 0, sizeof(slot->hops));
        slot->plan = spec->plan;
        atomic_store_explicit(&slot->stopped_ns, 0, memory_order_relaxed);
        atomic_store_explicit(&slot->serial, last_serial, memory_order_release);
    }
    TAILQ_INSERT_TAIL(&conn->open, request, link);
    conn->open_count++;
    stats.sent++;
    checker_note_load(++open_count);
    return request;
}

static void settle(struct request *request, enum request_state state)
{
    checker_note_load(open_count--);
    request->state = state;
    request->settled_ns = run.now_ns;
    acks_forget(request);
    items_check_gap(request);
    TAILQ_REMOVE(&request->conn->open, request, link);
    request->conn->open_count--;
    traffic_wake(request->conn);
    if (checker_has_run(request))
        stats_add_run(request);
}

/* A deadline counts from the arrival, and a new connection may wait long in the backlog. */
static bool is_bound_by_deadline(const struct request *request)
{
    return request->spec.deadline_ns > 0 &&
           (request->sent_ns >= request->conn->heard_ns || run.witness == NULL);
}

/* For the next item, or else the answer. */
static int64_t bound_ns(const struct request *request)
{
    const struct request_spec *spec = &request->spec;
    const int64_t attempt_ns =
        (spec->method->fault == FAULT_HANGS ? FAULT_TIMEOUT : run.options.timeout_ns) +
        VERDICT_GRACE;

    if (is_bound_by_deadline(request))
        return spec->deadline_ns + VERDICT_GRACE;
    if (request->items.count > 0)
        return attempt_ns + (spec->reader == READER_STALLED ? run.send_timeout_ns : 0);
    return checker_most_runs(spec->method) * (run.queue_timeout_ns + attempt_ns);
}

/* The promise holds only while the router lives and the client reads. */
static int64_t waited_ns(const struct request *request)
{
    const int64_t outage_ns = run.outage_ns != NEVER ? run.outage_ns : 0;
    const int64_t since_ns = is_bound_by_deadline(request) ? request->sent_ns : request->moved_ns;

    return run.now_ns - MAX(MAX(since_ns, request->conn->reading_ns), outage_ns) -
           (run.lost_ns - request->lost_ns);
}

/* Another's pool may be slow to read, and then the bound has not begun. */
static void check_time(const struct request *request, const char *what)
{
    if (run.witness != NULL && run.outage_ns != NEVER &&
        waited_ns(request) > bound_ns(request) + ROUND_TRIP)
        violations_add(VIOLATION_LATE, request, "%s after %s; the bound is %s", what,
                       text_duration(waited_ns(request)).text,
                       text_duration(bound_ns(request)).text);
}

static bool was_cut_off_by_us(const struct request *request)
{
    const struct connection *conn = request->conn;

    /* libmwpool tells a stream after its items, and by then may be using a new connection. */
    if (conn->kind == &connection_library && request->items.count > 0 &&
        request->sent_ns - ROUND_TRIP <= run.outage_ns)
        return true;
    return run.witness == NULL || run.stop_ns != NEVER || conn->proven_ns <= run.outage_ns;
}

void requests_drop(struct request *request)
{
    stats.cut_off++;
    settle(request, REQUEST_DROPPED);
}

static void cut_off(struct request *request)
{
    const bool is_orderly_stop = run.stop_ns != NEVER && !run.stop_killed;

    if (!was_cut_off_by_us(request))
        violations_add(VIOLATION_MISSING, request, "its connection was closed for no reason");
    else if (is_orderly_stop && checker_has_run(request))
        violations_add(VIOLATION_MISSING, request,
                       "it ran, and the server stopped without answering");
    request->conn->heard_ns = NEVER;
    requests_drop(request);
}

void requests_conclude(struct request *request, const struct mw_answer *error)
{
    check_time(request, "answered");
    request->conn->proven_ns = MAX(request->conn->proven_ns, request->sent_ns);
    request->conn->heard_ns = MIN(request->conn->heard_ns, run.now_ns);
    stats_add_answer(request, error);
    settle(request, REQUEST_ANSWERED);
}

static void accept_answer(struct request *request, const struct mw_answer *error,
                          struct span result)
{
    if (run.witness != NULL && error != NULL)
        checker_check_failure(request, error);
    else if (run.witness != NULL &&
             (request->spec.method->fault != FAULT_NONE || items_take_result(request, result)))
        checker_check_success(request);
    requests_conclude(request, error);
}

static struct request *find(uint32_t msgid)
{
    struct request *request = &requests[msgid % WITNESS_SLOTS];

    return request->state != REQUEST_FREE && (uint32_t)request->serial == msgid ? request : NULL;
}

/* After a cancel nothing counts, or a stream that ignored it would never be late. */
void requests_note_progress(struct request *request)
{
    if (!request->cancelled || request->items.count == 1)
        request->moved_ns = run.now_ns;
}

void requests_note_piece(struct request *request)
{
    check_time(request, "some of its reply came");
    requests_note_progress(request);
}

void requests_item(struct connection *conn, uint32_t msgid, struct span item)
{
    struct request *request = find(msgid);

    if (request == NULL || request->spec.reader == READER_NONE) {
        violations_add(VIOLATION_MISDELIVERED_ITEM, request,
                       "an item for %" PRIu32 ", which asked for none", msgid);
    } else if (request->conn != conn) {
        violations_add(VIOLATION_MISDELIVERED_ITEM, request, "its item came on another connection");
    } else if (request->state == REQUEST_ANSWERED) {
        (void)items_take(request, item);
    } else if (request->state == REQUEST_OPEN) {
        check_time(request, "an item came");
        if (items_take(request, item))
            requests_note_progress(request);
        acks_take(request, item.size);
    }
}

void requests_answer(struct connection *conn, uint32_t msgid, const struct mw_answer *error,
                     struct span result)
{
    struct request *request = find(msgid);

    if (request == NULL) {
        violations_add(VIOLATION_WRONG, NULL, "an answer to %" PRIu32 ", which nobody awaits",
                       msgid);
    } else if (request->conn != conn) {
        violations_add(VIOLATION_WRONG, request, "its answer came on another connection");
    } else if (request->state == REQUEST_ANSWERED) {
        violations_add(VIOLATION_REPEATED, request, "it was answered a second time");
    } else if (request->state == REQUEST_OPEN) {
        request->said_unstarted = error != NULL && !mw_answer_started(error);
        if (error != NULL && mw_answer_code(error) == MW_DISCONNECTED &&
            conn->kind == &connection_library) {
            stats.disconnected++;
            cut_off(request);
        } else {
            accept_answer(request, error, result);
        }
    }
}

void requests_receive(struct connection *conn, struct span bytes)
{
    struct message message;
    const char *problem = message_parse(bytes, &message);
    struct span item;
    int64_t msgid;

    if (problem == NULL && message.kind == MESSAGE_NOTIFICATION && run.witness == NULL)
        return; /* the user's method may subscribe */
    if (problem == NULL && message_read_item(&message, &msgid, &item)) {
        requests_item(conn, (uint32_t)msgid, item);
        return;
    }
    if (problem != NULL || message.kind != MESSAGE_ANSWER || message.msgid == NO_MSGID) {
        violations_add(VIOLATION_WRONG, NULL, "a message that answers no request: %s",
                       problem != NULL ? problem : "it has no msgid, or is not an answer");
        return;
    }

    struct mw_answer *error =
        message.error.size > 0 ? answer_create(message.error, (struct span){0}) : NULL;
    requests_answer(conn, (uint32_t)message.msgid, error, message.result);
    mw_answer_free(error);
}

void requests_cancel(struct request *request)
{
    request->cancelled = true;
    request->conn->kind->cancel(request->conn, request);
    traffic_wake(request->conn);
}

void requests_abandon(struct connection *conn)
{
    checker_note_abandoned(conn->open_count);
    stats.abandoned += conn->open_count;
    while (!TAILQ_EMPTY(&conn->open))
        settle(TAILQ_FIRST(&conn->open), REQUEST_DROPPED);
}

void requests_cut_off(struct connection *conn)
{
    while (!TAILQ_EMPTY(&conn->open))
        cut_off(TAILQ_FIRST(&conn->open));
}

void requests_expire(struct connection *conn)
{
    struct request *request;

    while ((request = TAILQ_FIRST(&conn->open)) != NULL && !conn->paused &&
           waited_ns(request) > bound_ns(request) + 3 * ROUND_TRIP +
                                    (run.outage_ns == NEVER ? run.options.timeout_ns : 0)) {
        violations_add(VIOLATION_MISSING, request, "no answer after %s; the bound is %s",
                       text_duration(waited_ns(request)).text,
                       text_duration(bound_ns(request)).text);
        settle(request, REQUEST_DROPPED);
    }
}

bool requests_are_settled(void)
{
    return open_count == 0;
}

void requests_finish(void)
{
    for (size_t i = 0; i < WITNESS_SLOTS; i++)
        retire(&requests[i]);
    if (run.witness != NULL && run.witness->stray_serial != 0)
        violations_add(VIOLATION_RAN_TWICE, NULL, "request %" PRIu64 " ran long after it had ended",
                       (uint64_t)run.witness->stray_serial);
}
