/* records.c: act on what a worker publishes. Nothing in a record is believed until it has been
 * checked; each handler returns false for one that no correct worker would write. */
#include <stdlib.h>

#include "base/alloc.h"
#include "router/core/core.h"
#include "wire/scan.h"

/* More than a full ring, so that a dead worker's is emptied; and a bound on a chatty one's turn. */
enum {
    RECORDS_PER_READ = 20000,
};

#define DESCRIBED_TIMEOUT_MAX_NS (SECOND * 3600 * 24 * 365)

bool records_take(struct span *rest, size_t size, struct span *part)
{
    if (size > rest->size)
        return false;
    *part = (struct span){rest->data, size};
    *rest = (struct span){rest->data + size, rest->size - size};
    return true;
}

bool records_take_head(struct span *rest, void *head, size_t size)
{
    struct span part;

    if (!records_take(rest, size, &part))
        return false;
    memcpy(head, part.data, size);
    return true;
}

static bool is_value(struct span bytes, unsigned enclosing)
{
    return scan_whole(bytes, enclosing) == SCAN_DONE;
}

static bool take_result(struct worker *worker, const struct record *record)
{
    struct span rest = record->body;
    struct end_head head;

    return records_take_head(&rest, &head, sizeof(head)) && is_value(rest, AROUND_RESULT) &&
           ending_finish(worker, record->id, &head, NULL, rest);
}

static bool take_error(struct worker *worker, const struct record *record)
{
    struct span rest = record->body;
    struct wire_error error = {0};
    struct error_head head;

    if (!records_take_head(&rest, &head, sizeof(head)) || head.code == MW_OK ||
        head.code >= CODE_COUNT || !records_take(&rest, head.message_size, &error.message) ||
        !records_take(&rest, head.type_size, &error.type) ||
        !records_take(&rest, head.traceback_size, &error.traceback) ||
        (rest.size > 0 && !is_value(rest, AROUND_ERROR_DATA)))
        return false;
    error.code = head.code;
    error.started =
        head.started || !(error_code_can_refuse(head.code) || worker->pool->health.service);
    error.status = error_status_is_valid(head.status) ? head.status : 0;
    error.data = rest;
    return ending_finish(worker, record->id, &head.end, &error, NO_SPAN);
}

static bool take_give_back(struct worker *worker, const struct record *record)
{
    return ending_give_back(worker, record->id, record->type == RECORD_THROTTLED);
}

static bool take_skipped(struct worker *worker, UNUSED const struct record *record)
{
    worker_set_stalled(worker, false);
    return true;
}

/* After a record that may have put off the attempt's deadline. */
static void review_deadline(struct core *core, struct request *request)
{
    struct worker *worker = request->attempt.worker;

    if (worker->suspected && worker->suspect == request->attempt.id &&
        !request_is_answered(request) &&
        core->now_ns < MIN(request->caller_deadline_ns, deadline_nearest_limit(request).due_ns))
        worker_clear_suspicion(worker);
    deadline_update(core, request);
}

static bool take_item(struct worker *worker, const struct record *record)
{
    struct request *request = offer_find_started(worker, record->id);

    if (request == NULL || !request->to.stream || request->batch != NULL)
        return false;
    if (record->body.size == 0)
        answer_error(request, MW_TOO_LARGE, "the worker could not send so large an item");
    if (request_is_answered(request))
        return true;
    if (!is_value(record->body, AROUND_ITEM) || !items_send(request, record->body))
        return false;
    if (worker->suspected)
        review_deadline(worker_core(worker), request);
    if (request->class == CLASS_NESTED && request_is_held(request))
        deadlock_look_soon(worker_core(worker));
    return true;
}

static struct request *find_site_request(struct worker *worker, const struct record *record)
{
    struct request *request = offer_find_started(worker, record->id);

    return request != NULL && request->attempt.site ? request : NULL;
}

static bool take_early_result(struct worker *worker, const struct record *record)
{
    struct request *request = find_site_request(worker, record);

    if (request == NULL || !is_value(record->body, AROUND_ITEM))
        return false;
    answer_early(request, record->body);
    return true;
}

static bool take_linger(struct worker *worker, const struct record *record)
{
    struct request *request = find_site_request(worker, record);

    if (request == NULL || !request->attempt.deferred || request->attempt.lingers)
        return false;
    attempt_linger(request);
    review_deadline(worker_core(worker), request);
    return true;
}

static bool take_items_taken(struct worker *worker, const struct record *record)
{
    struct request *request = find_site_request(worker, record);
    struct span rest = record->body;
    uint64_t count;

    if (request == NULL || !records_take_head(&rest, &count, sizeof(count)))
        return false;
    items_note_taken(request, count);
    return true;
}

static bool take_waiting(struct worker *worker, const struct record *record)
{
    struct request *request = offer_find_started(worker, record->id);

    if (request != NULL && request->class == CLASS_NESTED && request_is_held(request)) {
        worker->yielding = as_nested(request);
        deadlock_look_soon(worker_core(worker));
    }
    return true;
}

static bool take_taken(struct worker *worker, const struct record *record)
{
    struct request *request =
        connection_find_request(&worker->connection, (int64_t)record->id, NO_SPAN);
    struct span rest = record->body;
    uint64_t count;

    if (!records_take_head(&rest, &count, sizeof(count)))
        return false;
    if (request == NULL || request->class != CLASS_NESTED)
        return true;
    items_acknowledge(request, count);
    /* With an item on its way, the wait is already over. */
    if (record->type == RECORD_READING &&
        (request->items == NULL || request->items->unacked.bytes == 0)) {
        worker->blocked_on = as_nested(request);
        worker_refresh(worker);
        recall_offers(worker);
        deadlock_look_soon(worker_core(worker));
    }
    return true;
}

static void announce_progress(struct core *core, const struct request *request, struct span data)
{
    const struct request *member;

    if (request->class != CLASS_BATCH) {
        events_fire_progress(core, request, data);
        return;
    }
    FOR_EACH_MEMBER (member, as_batch(request))
        if (!request_is_answered(member))
            events_fire_progress(core, member, data);
}

static bool take_progress(struct worker *worker, const struct record *record)
{
    struct core *core = worker_core(worker);
    struct request *request = offer_find_started(worker, record->id);

    if (record->body.size > 0 && !is_value(record->body, AROUND_PROGRESS))
        return false;
    if (request == NULL || request_is_answered(request))
        return true;
    request_runner(request)->attempt.progress_ns = core->now_ns;
    review_deadline(core, request_runner(request));
    if (record->type == RECORD_LISTED)
        request->attempt.listed_ns = core->now_ns;
    else
        announce_progress(core, request, record->body);
    return true;
}

static void describe(struct core *core, struct request *request, const struct describe_head *head,
                     struct span error_reply)
{
    if (head->timeout_ns > 0 && !request->attempt.timeout_is_set) {
        request->attempt.timeout_ns = MIN(head->timeout_ns, DESCRIBED_TIMEOUT_MAX_NS);
        review_deadline(core, request);
    }
    if ((head->flags & (DESCRIBE_IDEMPOTENT | DESCRIBE_NOT_IDEMPOTENT)) != 0 &&
        !request->attempt.idempotent_is_set)
        request->attempt.idempotent = (head->flags & DESCRIBE_NOT_IDEMPOTENT) == 0;
    if ((head->flags & DESCRIBE_ERROR_REPLY) != 0 && request->class == CLASS_OUTSIDE) {
        struct outside_request *outside = as_outside(request);

        free(outside->error_reply);
        outside->error_reply = xmemdup(error_reply.data, error_reply.size);
        request->to.error_reply = (struct span){outside->error_reply, error_reply.size};
    }
}

static bool take_describe(struct worker *worker, const struct record *record)
{
    struct core *core = worker_core(worker);
    struct request *request = offer_find_started(worker, record->id);
    struct span rest = record->body;
    struct describe_head head;
    struct span label;

    if (request == NULL || !records_take_head(&rest, &head, sizeof(head)) ||
        head.label_size > LABEL_MAX || !records_take(&rest, head.label_size, &label) ||
        rest.size > ERROR_REPLY_MAX || request->batch != NULL ||
        (request->class == CLASS_BATCH && head.max_in_flight > 0))
        return false;
    describe(core, request, &head, rest);
    if (label.size == 0 && request->label != NULL)
        label = span_of(gate_label_name(request));
    if (label.size > 0)
        request->attempt.turned_away = !gate_label(core, request, label, head.max_in_flight);
    if (head.max_in_flight > 0)
        control_ring_signal(worker,
                            request->attempt.turned_away ? RECORD_TURNED_AWAY : RECORD_ADMITTED,
                            record->id);
    return true;
}

static bool take_call(struct worker *worker, const struct record *record)
{
    return worker_core(worker)->ops->take_nested(worker, record);
}

static bool take_relayed(struct worker *worker, const struct record *record)
{
    return worker_core(worker)->ops->take_relayed(worker, record);
}

static bool take_give_up(struct worker *worker, const struct record *record)
{
    struct reservation *reservation = reservation_find(&worker->connection, record->id);

    if (reservation != NULL)
        reservation_cancel(reservation);
    else
        cancel_request(&worker->connection, (int64_t)record->id, (struct span){0});
    return true;
}

static bool take_fire(struct worker *worker, const struct record *record)
{
    struct span rest = record->body;
    struct event_head head;
    struct span tag;

    if (!records_take_head(&rest, &head, sizeof(head)) ||
        !records_take(&rest, head.tag_size, &tag) || events_check_tag(tag) != NULL ||
        (events_tag_is_reserved(tag) && !worker->pool->health.service) ||
        !is_value(rest, AROUND_EVENT_DATA))
        return false;
    events_fire(worker_core(worker), tag, rest);
    return true;
}

static bool take_retiring(struct worker *worker, UNUSED const struct record *record)
{
    blame_and_retire(worker, NULL);
    return true;
}

static bool (*const takers[])(struct worker *, const struct record *) = {
    [RECORD_RESULT] = take_result,       [RECORD_ERROR] = take_error,
    [RECORD_THROTTLED] = take_give_back, [RECORD_REQUEUE] = take_give_back,
    [RECORD_SKIPPED] = take_skipped,     [RECORD_PROGRESS] = take_progress,
    [RECORD_DESCRIBE] = take_describe,   [RECORD_CALL] = take_call,
    [RECORD_GIVE_UP] = take_give_up,     [RECORD_FIRE] = take_fire,
    [RECORD_RETIRING] = take_retiring,   [RECORD_DOOR_CALL] = take_relayed,
    [RECORD_DOOR_CREDIT] = take_relayed, [RECORD_DOOR_CLOSE] = take_relayed,
    [RECORD_ITEM] = take_item,           [RECORD_TAKEN] = take_taken,
    [RECORD_WAITING] = take_waiting,     [RECORD_READING] = take_taken,
    [RECORD_LISTED] = take_progress,     [RECORD_EARLY_RESULT] = take_early_result,
    [RECORD_LINGER] = take_linger,       [RECORD_ITEMS_TAKEN] = take_items_taken,
};

static void read_records(struct worker *worker, bool takes_breaks)
{
    const uint64_t effort = worker_core(worker)->effort;
    struct record_scratch *scratch = &worker_core(worker)->scratch;
    struct record record;

    if (worker->channel == NULL || worker->state == WORKER_DYING)
        return;
    for (int i = 0; i < RECORDS_PER_READ && !worker->corrupt; i++) {
        enum channel_result result = channel_get(worker->channel, RING_OUT, &record, scratch);

        if (result == CHANNEL_AGAIN)
            return;
        if (result != CHANNEL_OK) {
            worker_mark_corrupt(worker, "broke the framing of its ring");
            return;
        }
        if (record.type >= COUNT_OF(takers) || takers[record.type] == NULL ||
            !takers[record.type](worker, &record))
            worker_mark_corrupt(worker, "published a record that makes no sense");
        record_release(&record);
        if (takes_breaks && core_wants_a_break(worker_core(worker), effort))
            return;
    }
}

void records_read(struct worker *worker)
{
    read_records(worker, false);
}

void records_read_some(struct worker *worker)
{
    read_records(worker, true);
}
