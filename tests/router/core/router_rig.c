/* router_rig.c: stand in for the router's clients, its workers and the supervisor. */
#include "router_rig.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "wire/pack.h"
#include "wire/read.h"

static const struct access everything = {.everything = true};
static struct record_scratch scratch;

static struct rig *rig_of(struct connection *connection)
{
    return CONTAINER_OF(connection->core, struct rig, core);
}

static void note_answer(struct connection *connection, const struct reply_to *to,
                        const struct wire_error *error, UNUSED struct span result)
{
    struct rig_call *call = &rig_of(connection)->calls[to->msgid];

    assert_ptr_equal(connection, &rig_of(connection)->clients[call->client]);
    assert_int_equal(++call->answers, 1);
    call->answered_ns = connection->core->now_ns;
    call->code = error != NULL ? error->code : MW_OK;
    call->started = error == NULL || error->started;
}

static void note_item(struct connection *connection, const struct reply_to *to,
                      UNUSED struct span item)
{
    struct rig_call *call = &rig_of(connection)->calls[to->msgid];

    assert_int_equal(call->answers, 0);
    call->items++;
}

static void note_event(struct connection *connection, UNUSED struct span envelope,
                       UNUSED const struct event *event)
{
    rig_of(connection)->events++;
}

static void note_missed(struct connection *connection, UNUSED struct span envelope, uint64_t count)
{
    rig_of(connection)->missed += count;
}

static void note_settled(struct connection *connection)
{
    assert_true(TAILQ_EMPTY(&connection->self.flows));
}

static const struct connection_ops ops = {note_answer, note_item,    note_event,
                                          note_missed, note_settled, MIB};

static void note_about_worker(struct rig_worker *worker, enum from_router type, const void *head)
{
    if (type == FROM_ROUTER_OVERDUE) {
        worker->suspicion = *(const struct overdue *)head;
        assert_true(!worker->overdue || worker->suspicion.kind == OVERDUE_CORRUPT ||
                    worker->suspicion.kind == OVERDUE_KILL);
        if (worker->suspicion.kind == OVERDUE_KILL)
            worker->killed = worker->suspicion.attempt;
    }
    if (type == FROM_ROUTER_OVERDUE || type == FROM_ROUTER_CLEARED)
        worker->overdue = type == FROM_ROUTER_OVERDUE;
    if (type == FROM_ROUTER_BLAME) {
        assert_int_equal(worker->blame.worker, 0);
        worker->blame = *(const struct blame *)head;
    }
    worker->retiring |= type == FROM_ROUTER_RETIRE;
    worker->cut_short |= type == FROM_ROUTER_CUT_SHORT;
    worker->drained |= type == FROM_ROUTER_DRAINED;
}

static void note_report(struct core *core, enum from_router type, struct span head,
                        UNUSED struct span body)
{
    struct rig *rig = CONTAINER_OF(core, struct rig, core);
    uint64_t id;

    if (type == FROM_ROUTER_QUIET) {
        rig->quiet = true;
    } else if (type == FROM_ROUTER_AWAITED) {
        memcpy(&rig->awaited, head.data, sizeof(rig->awaited));
    } else if (type == FROM_ROUTER_PRESSURE) {
        rig->pressure = ((const struct pressure *)(const void *)head.data)->waiting;
    } else {
        memcpy(&id, head.data, sizeof(id));
        for (size_t i = 0; i < RIG_WORKERS_MAX; i++)
            if (rig->workers[i].id == id)
                note_about_worker(&rig->workers[i], type, head.data);
    }
}

static bool take_relayed(struct worker *worker, const struct record *record)
{
    return service_take_record(&rig_of(&worker->connection)->services, worker, record);
}

static const struct core_ops core_ops = {note_report, nested_take_record, take_relayed};

struct rig *rig_create(void)
{
    struct rig *rig = xcalloc(1, sizeof(*rig));

    log_set_style((struct log_style){.level = LEVEL_ERROR});
    core_init(&rig->core, &core_ops, 0);
    rig->core.now_ns = 1000 * SECOND;
    rig->core.settings.max_message = MIB;
    for (size_t i = 0; i < RIG_CLIENTS; i++)
        connection_begin(&rig->clients[i], &rig->core, &ops, &everything, "test");
    for (size_t i = 0; i < COUNT_OF(rig->pools); i++)
        rig->pools[i] = (struct pool_spec){
            .name = {(char)('a' + i)},
            .generation = 1,
            .concurrency = 4,
            .queue_limit = 100,
            .retries = 1,
            .queue_bytes = MIB,
            .queue_timeout_ns = 2 * SECOND,
            .timeout_ns = SECOND,
            .close_timeout_ns = SECOND,
            .quarantine_for_ns = 60 * SECOND,
        };
    return rig;
}

void rig_destroy(struct rig *rig)
{
    const struct pool *pool;

    stop_finish(&rig->core);
    if (rig->service != NULL)
        rig_settle(rig);
    for (size_t i = 0; i < RIG_WORKERS_MAX; i++)
        if (rig->workers[i].id != 0)
            rig_reap(rig, &rig->workers[i], EXIT_KIND_CLOSED);
    for (int i = 0; i < rig->call_count; i++)
        assert_in_range(rig->calls[i].answers, !rig->calls[i].hung_up, 1);
    for (size_t i = 0; i < RIG_CLIENTS; i++)
        cancel_connection(&rig->clients[i]);
    assert_int_equal(rig->core.accepted, rig->core.answered);
    assert_int_equal(rig->core.attempt_count + rig->core.lingering_count + rig->core.unanswered, 0);
    TAILQ_FOREACH (pool, &rig->core.pools, entry)
        assert_int_equal(pool->waiting + pool->waiting_bytes + pool->responsive, 0);
    for (const struct method *m = rig->core.methods; m != NULL; m = m->hh.next)
        assert_int_equal(m->users + m->queued + m->gate.in_flight + HASH_COUNT(m->labels), 0);
    assert_null(rig->services.open);
    assert_null(rig->core.callers);
    service_release(&rig->services);
    core_release(&rig->core);
    free(rig);
}

struct method_spec *rig_method(struct rig *rig, const char *name, uint32_t pool)
{
    struct method_spec *spec = &rig->methods[rig->method_count++];

    *spec = (struct method_spec){.pool = pool, .timeout_ns = SECOND};
    text_copy(spec->name, sizeof(spec->name), span_of(name));
    return spec;
}

void rig_route(struct rig *rig, uint32_t workers_per_pool)
{
    for (size_t i = 0; i < COUNT_OF(rig->pools); i++) {
        const struct pool_health health = {{rig->pools[i].name[0]}, 1, workers_per_pool};

        routes_set_health(&rig->core, &health);
    }
    routes_replace(&rig->core, &(struct routing){rig->pools, COUNT_OF(rig->pools), rig->methods,
                                                 rig->method_count, NULL});
}

struct rig_worker *rig_spawn(struct rig *rig, uint32_t pool)
{
    const struct worker_spec spec = {
        ++rig->last_worker, {rig->pools[pool].name[0]}, rig->pools[pool].generation, 0, 1};
    struct rig_worker *worker = rig->workers;
    int memory = channel_make_memory();
    int bell[2];

    while (worker->id != 0)
        assert_true(++worker < rig->workers + RIG_WORKERS_MAX);
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, bell), 0);
    *worker = (struct rig_worker){spec.worker, channel_open(memory, bell[0], SIDE_WORKER)};
    assert_non_null(worker->channel);
    assert_true(channel_sleep(worker->channel, 0));
    workers_add(&rig->core, &spec);
    workers_ready(worker_find(&rig->core, spec.worker), channel_open(memory, bell[1], SIDE_ROUTER));
    fd_close(&memory);
    return worker;
}

void rig_abort(struct rig *rig, struct rig_worker *worker, enum exit_kind kind, uint64_t attempt)
{
    const struct worker_exit exit_info = {worker->id, kind, attempt, "i-1", "was lost"};

    loss_aborted(worker_find(&rig->core, worker->id), &exit_info);
}

void rig_reap(struct rig *rig, struct rig_worker *worker, enum exit_kind kind)
{
    const struct worker_exit exit_info = {worker->id, kind, 0, "i-1", "was lost"};

    loss_gone(worker_find(&rig->core, worker->id), &exit_info);
    assert_int_equal(worker->blame.worker, worker->id);
    channel_close(&worker->channel);
    worker->id = 0;
}

static int send_call(struct rig *rig, int client, const char *method, int64_t timeout_ns,
                     struct reply_to to)
{
    struct buf params = {0};
    int msgid = rig->call_count++;

    assert_true(msgid < RIG_CALLS_MAX);
    rig->calls[msgid] = (struct rig_call){client, method, rig->core.now_ns};
    pack_array(&params, 1);
    pack_int(&params, msgid);
    to.msgid = msgid;
    front_take(&(struct call){.connection = &rig->clients[client],
                              .to = to,
                              .method = span_of(method),
                              .params = buf_span(&params),
                              .timeout_ns = timeout_ns});
    buf_release(&params);
    return msgid;
}

int rig_send(struct rig *rig, int client, const char *method, int64_t timeout_ns)
{
    return send_call(rig, client, method, timeout_ns, (struct reply_to){0});
}

int rig_send_stream(struct rig *rig, int client, const char *method, bool acks)
{
    return send_call(rig, client, method, 0, (struct reply_to){.stream = true, .acks = acks});
}

void rig_acknowledge(struct rig *rig, int call, int count)
{
    struct buf params = {0};

    message_pack_ack_params(&params, call, (uint64_t)count);
    rig_send_builtin(rig, rig->calls[call].client, STREAM_ACK, buf_span(&params));
    buf_release(&params);
}

void rig_send_builtin(struct rig *rig, int client, const char *method, struct span params)
{
    front_take(&(struct call){.connection = &rig->clients[client],
                              .to.notification = true,
                              .method = span_of(method),
                              .params = params});
}

void rig_cancel(struct rig *rig, int call)
{
    struct buf params = {0};

    pack_array(&params, 1);
    pack_int(&params, call);
    rig_send_builtin(rig, rig->calls[call].client, "pool.cancel", buf_span(&params));
    buf_release(&params);
}

bool rig_kill(struct rig *rig, int call)
{
    return kill_request(&rig->clients[rig->calls[call].client], call, NO_SPAN);
}

void rig_listen(struct rig *rig, const char *allow, bool has_own_jobs)
{
    const struct span globs = {allow, allow != NULL ? strlen(allow) + 1 : 0};
    const struct listener_spec spec = {
        .service = "b", .has_own_jobs = has_own_jobs, .allow_size = (uint32_t)globs.size};

    service_listen(&rig->services, &spec, globs);
    rig->service = rig_spawn(rig, 1);
}

void rig_listen_for_site(struct rig *rig)
{
    service_listen(&rig->services, &(struct listener_spec){.service = "b", .site = "a"}, NO_SPAN);
    rig->service = rig_spawn(rig, 1);
}

int rig_relay(struct rig *rig, struct rig_relay relay)
{
    const struct door_head head = {relay.composed, (uint32_t)strlen(relay.caller)};
    struct buf params = {0}, rest = {0};
    int msgid = rig->call_count++;

    assert_true(msgid < RIG_CALLS_MAX);
    rig->calls[msgid] =
        (struct rig_call){(int)relay.connection, relay.method, rig->core.now_ns, .relayed = true};
    pack_array(&params, 1);
    pack_int(&params, msgid);
    buf_append(&rest, relay.caller, head.caller_size);
    message_pack_call(&rest,
                      &(struct message){MESSAGE_REQUEST, msgid, span_of(relay.method),
                                        relay.params.size > 0 ? relay.params : buf_span(&params),
                                        .stream = relay.stream});
    rig_publish(rig->service, RECORD_DOOR_CALL, door_id(relay.connection, msgid), SPAN_OF(head),
                buf_span(&rest));
    buf_release(&params);
    buf_release(&rest);
    return msgid;
}

void rig_relay_item(struct rig *rig, int call, size_t size)
{
    const struct door_head head = {.composed = true};
    char *zeros = xcalloc(1, size + 1);
    struct buf message = {0};

    message_pack_item_head(&message, call);
    pack_bin(&message, (struct span){zeros, size});
    rig_publish(rig->service, RECORD_DOOR_CALL, door_id((uint32_t)rig->calls[call].client, call),
                SPAN_OF(head), buf_span(&message));
    buf_release(&message);
    free(zeros);
}

void rig_credit(struct rig *rig, uint32_t connection, int64_t bytes)
{
    rig_publish(rig->service, RECORD_DOOR_CREDIT, door_id(connection, NO_MSGID), SPAN_OF(bytes),
                NO_SPAN);
}

void rig_hang_up(struct rig *rig, uint32_t connection)
{
    for (struct rig_call *call = rig->calls; call < rig->calls + rig->call_count; call++)
        call->hung_up |= call->relayed && call->client == (int)connection;
    rig_publish(rig->service, RECORD_DOOR_CLOSE, door_id(connection, NO_MSGID), NO_SPAN, NO_SPAN);
}

void rig_replace_service(struct rig *rig)
{
    for (struct rig_call *call = rig->calls; call < rig->calls + rig->call_count; call++)
        call->hung_up |= call->relayed;
    rig_reap(rig, rig->service, EXIT_KIND_CRASHED);
    rig->service = rig_spawn(rig, 1);
}

static void note_relayed_notification(struct rig *rig, struct message *message)
{
    uint64_t number = 0;
    uint32_t count;

    assert_true(read_array(&message->params, &count) && read_uint(&message->params, &number));
    if (span_is(message->method, STREAM_ITEM)) {
        assert_int_equal(rig->calls[number].answers, 0);
        rig->calls[number].items++;
    } else if (span_is(message->method, STREAM_ACK)) {
        assert_true(read_uint(&message->params, &rig->calls[number].taken));
    } else {
        rig->missed += number;
    }
}

static void note_relayed(struct rig *rig, const struct record *record)
{
    struct message message;
    struct span value, name;

    assert_null(message_parse(record->body, &message));
    if (message.kind == MESSAGE_NOTIFICATION) {
        note_relayed_notification(rig, &message);
        return;
    }
    struct rig_call *call = &rig->calls[message.msgid];
    assert_int_equal(record->id, door_id((uint32_t)call->client, message.msgid));
    assert_int_equal(++call->answers, 1);
    call->answered_ns = rig->core.now_ns;
    call->started = true;
    if (message.error.size > 0)
        assert_true(read_member(message.error, "code", &value) && read_str(&value, &name) &&
                    error_code_named(name, &call->code) &&
                    read_member(message.error, "started", &value) &&
                    read_bool(&value, &call->started));
}

static void hear_as_service(struct rig *rig)
{
    struct record record;

    while (channel_get(rig->service->channel, RING_CONTROL, &record, &scratch) == CHANNEL_OK) {
        if (record.type == RECORD_DOOR_MESSAGE)
            note_relayed(rig, &record);
        rig->events += record.type == RECORD_DOOR_EVENT;
        rig->event_copies += record.type == RECORD_DOOR_EVENT && record.body.size > 0;
    }
}

void rig_settle(struct rig *rig)
{
    /* As the loop would, only a worker that has rung is listened to: a lost wake-up shows. */
    for (struct rig_worker *w = rig->workers; w < rig->workers + RIG_WORKERS_MAX; w++) {
        struct worker *worker = w->id != 0 ? worker_find(&rig->core, w->id) : NULL;
        char byte;

        if (worker != NULL &&
            recv(channel_bell_fd(worker->channel), &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0)
            workers_hear(worker);
    }
    int turns = 0;
    do {
        assert_true(++turns < 10);
        core_turn(&rig->core);
    } while (!core_sleep(&rig->core));
    service_flush(&rig->services);
    if (rig->service != NULL)
        hear_as_service(rig);
}

void rig_advance(struct rig *rig, int64_t span_ns)
{
    const int64_t end_ns = rig->core.now_ns + span_ns;

    rig_settle(rig);
    while (rig->core.now_ns < end_ns) {
        int64_t due_ns = core_next_deadline_ns(&rig->core);

        assert_true(due_ns > rig->core.now_ns); /* or the real loop would spin */
        rig->core.now_ns = MIN(due_ns, end_ns);
        rig_settle(rig);
    }
}

static int take_member(struct span *rest)
{
    struct member_head head;
    struct span job = {0}, argument = {0};
    uint64_t number = 0;

    assert_true(records_take_head(rest, &head, sizeof(head)) &&
                records_take(rest, head.job_size, &job) &&
                records_take(rest, head.argument_size, &argument));
    for (size_t i = 0; i < job.size; i++)
        number = 10 * number + (uint64_t)(job.data[i] - '0');
    assert_true(job.size > 0 || read_uint(&argument, &number));
    return (int)number;
}

static struct rig_start describe_offer(struct rig *rig, const struct record *record,
                                       const struct offer_head *head)
{
    const size_t name_at = sizeof(*head) + head->allow_size + head->job_size;
    const struct span name = {record->body.data + name_at, head->method_size};
    struct span params = {name.data + name.size, record->body.size - name_at - name.size};
    struct rig_start start = {record->id, -1, rig->methods};
    uint32_t count;
    uint64_t call;

    while (!span_is(name, start.method->name))
        start.method++;
    assert_in_range(head->member_count, 0, RIG_BATCH_MAX);
    while (start.member_count < head->member_count)
        start.members[start.member_count++] = take_member(&params);
    if (read_array(&params, &count) && read_uint(&params, &call))
        start.call = (int)call;
    return start;
}

struct rig_start rig_start_next(struct rig *rig, struct rig_worker *worker)
{
    struct record record;
    bool skipped = false;

    while (channel_get(worker->channel, RING_REQUESTS, &record, &scratch) == CHANNEL_OK) {
        const struct offer_head *head = (const void *)record.body.data;

        if (offer_start(worker->channel, head->slot, record.id, rig->core.now_ns)) {
            page_stamp(channel_page(worker->channel), record.id, rig->core.now_ns);
            return describe_offer(rig, &record, head);
        }
        skipped = true;
    }
    if (skipped)
        rig_publish(worker, RECORD_SKIPPED, 0, NO_SPAN, NO_SPAN);
    return (struct rig_start){0};
}

void rig_publish(struct rig_worker *worker, enum record_type type, uint64_t id, struct span head,
                 struct span rest)
{
    const struct span parts[] = {head, rest};

    assert_int_equal(channel_put(worker->channel, RING_OUT, type, id, parts, 2), CHANNEL_OK);
    channel_wake(worker->channel);
}

void rig_finish(struct rig_worker *worker, uint64_t attempt, int64_t held_ns)
{
    const struct end_head head = {held_ns};

    rig_publish(worker, RECORD_RESULT, attempt, SPAN_OF(head), span_of("\xc3"));
    if (channel_page(worker->channel)->holder == attempt)
        page_rest(channel_page(worker->channel));
}

void rig_yield(struct rig_worker *worker, uint64_t attempt, size_t size)
{
    static const char zeros[RECORD_INLINE_MAX / 2];
    struct buf item = {0};

    assert_true(size <= sizeof(zeros));
    pack_bin(&item, (struct span){zeros, size});
    rig_publish(worker, RECORD_ITEM, attempt, buf_span(&item), NO_SPAN);
    buf_release(&item);
}

void rig_call_from(struct rig_worker *worker, uint64_t call, uint64_t parent, const char *method)
{
    const struct call_head head = {
        .parent = parent, .flags = CALL_BLOCKS, .method_size = (uint32_t)strlen(method)};
    struct buf rest = {0};

    buf_append(&rest, method, strlen(method));
    pack_array(&rest, 0);
    rig_publish(worker, RECORD_CALL, call, SPAN_OF(head), buf_span(&rest));
    buf_release(&rest);
}

void rig_reserve_from(struct rig_worker *worker, uint64_t call, const char *method, bool paced)
{
    const struct call_head head = {.timeout_ns = RIG_HOLD_NS,
                                   .flags = CALL_RESERVES | (paced ? CALL_PACED : 0),
                                   .method_size = (uint32_t)strlen(method)};
    struct buf rest = {0};

    buf_printf(&rest, "%s", method);
    pack_array(&rest, 0);
    rig_publish(worker, RECORD_CALL, call, SPAN_OF(head), buf_span(&rest));
    buf_release(&rest);
}

void rig_start_job_from(struct rig_worker *worker, uint64_t call, const char *job,
                        const char *method, uint64_t reservation)
{
    const struct call_head head = {.job_size = (uint32_t)strlen(job),
                                   .method_size = (uint32_t)strlen(method),
                                   .reservation = reservation,
                                   .job_word = (uint32_t)call};
    struct buf rest = {0};

    job_word_open(worker->channel, head.job_word);
    buf_printf(&rest, "%s%s", job, method);
    pack_array(&rest, 1);
    pack_nil(&rest);
    rig_publish(worker, RECORD_CALL, call, SPAN_OF(head), buf_span(&rest));
    buf_release(&rest);
}

uint32_t rig_next_control(struct rig_worker *worker, uint64_t *id, enum mw_code *code)
{
    struct record record;
    struct span value;
    struct span name;

    if (channel_get(worker->channel, RING_CONTROL, &record, &scratch) != CHANNEL_OK)
        return 0;
    *id = record.id;
    *code = MW_OK;
    if (record.type == RECORD_CALL_ERROR)
        assert_true(read_member(record.body, "code", &value) && read_str(&value, &name) &&
                    error_code_named(name, code));
    record_release(&record);
    return record.type;
}

int rig_set_up(void **state)
{
    *state = rig_create();
    return 0;
}

int rig_tear_down(void **state)
{
    rig_destroy(*state);
    return 0;
}

void rig_assert_answer(const struct rig *rig, int call, enum mw_code code, bool started)
{
    assert_int_equal(rig->calls[call].answers, 1);
    assert_int_equal(rig->calls[call].code, code);
    assert_int_equal(rig->calls[call].started, started);
}

struct rig_start rig_start(struct rig *rig, struct rig_worker *worker)
{
    rig_settle(rig);
    struct rig_start started = rig_start_next(rig, worker);
    assert_int_not_equal(started.attempt, 0);
    return started;
}

int rig_serve_one(struct rig *rig, struct rig_worker *worker, int64_t held_ns)
{
    struct rig_start started = rig_start(rig, worker);

    rig_finish(worker, started.attempt, held_ns);
    rig_settle(rig);
    return started.call;
}
