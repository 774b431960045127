/* test_stream_policy.c: a stream's limits, to the nanosecond, on a fake clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "router_rig.h"
#include "wire/ack.h"

#define SEND_TIMEOUT_NS (10 * SECOND)
#define TIMEOUT_NS SECOND

enum {
    ITEM_BYTES = 16000,
};

struct stream {
    struct rig *rig;
    struct rig_worker *worker;
    int call;
    uint64_t attempt;
};

static struct stream begin(struct rig *rig, bool acks)
{
    struct stream stream = {rig};

    rig->core.settings.send_timeout_ns = SEND_TIMEOUT_NS;
    rig_method(rig, "talk", 0)->idempotent = true;
    rig_route(rig, 1);
    stream.worker = rig_spawn(rig, 0);
    stream.call = rig_send_stream(rig, 0, "talk", acks);
    stream.attempt = rig_start(rig, stream.worker).attempt;
    return stream;
}

static void yield(const struct stream *stream)
{
    rig_yield(stream->worker, stream->attempt, ITEM_BYTES);
    rig_settle(stream->rig);
}

/* Returns how many items have gone in all. */
static int yield_until_held(const struct stream *stream)
{
    const struct worker *worker = worker_find(&stream->rig->core, stream->worker->id);

    do
        yield(stream);
    while (!request_is_held(TAILQ_FIRST(&worker->started)));
    return stream->rig->calls[stream->call].items;
}

static void assert_overdue_after(const struct stream *stream, int64_t span_ns)
{
    rig_advance(stream->rig, span_ns - 1);
    assert_false(stream->worker->overdue);
    rig_advance(stream->rig, 1);
    assert_true(stream->worker->overdue);
}

static void assert_ends_after(const struct stream *stream, int64_t span_ns, enum mw_code code)
{
    rig_advance(stream->rig, span_ns - 1);
    assert_int_equal(stream->rig->calls[stream->call].answers, 0);
    rig_advance(stream->rig, 1);
    rig_assert_answer(stream->rig, stream->call, code, true);
    assert_false(stream->worker->overdue);
}

static void each_item_has_one_timeout(void **state)
{
    const struct stream stream = begin(*state, false);

    for (int i = 0; i < 5; i++) {
        rig_advance(stream.rig, TIMEOUT_NS - 1);
        yield(&stream);
    }
    assert_overdue_after(&stream, TIMEOUT_NS);
    yield(&stream);
    assert_false(stream.worker->overdue);
    assert_overdue_after(&stream, TIMEOUT_NS);
    rig_abort(stream.rig, stream.worker, EXIT_KIND_WEDGED, stream.attempt);
    rig_assert_answer(stream.rig, stream.call, MW_WEDGED, true);
    assert_int_equal(stream.rig->calls[stream.call].items, 6);
}

static void an_acknowledging_reader_is_sent_a_window_and_one_credit(void **state)
{
    const struct stream stream = begin(*state, true);
    const int sent = yield_until_held(&stream);

    assert_in_range(sent, ACK_WINDOW_BYTES / ITEM_BYTES,
                    (ACK_WINDOW_BYTES + ITEM_CREDIT) / ITEM_BYTES + 1);
    rig_advance(stream.rig, SEND_TIMEOUT_NS - 1);
    rig_acknowledge(stream.rig, stream.call, 1);
    rig_advance(stream.rig, SEND_TIMEOUT_NS - 1);
    rig_acknowledge(stream.rig, stream.call, INT32_MAX);
    assert_overdue_after(&stream, TIMEOUT_NS);
    assert_in_range(yield_until_held(&stream), 2 * sent - 1, 2 * sent + 1);
}

static void to_acknowledge_nothing_new_is_not_to_read(void **state)
{
    const struct stream stream = begin(*state, true);

    yield_until_held(&stream);
    rig_acknowledge(stream.rig, stream.call, 1);
    rig_advance(stream.rig, SECOND);
    rig_acknowledge(stream.rig, stream.call, 1);
    assert_ends_after(&stream, SEND_TIMEOUT_NS - SECOND, MW_CANCELLED);
    assert_overdue_after(&stream, TIMEOUT_NS);
}

static void a_connection_that_drains_at_all_keeps_its_stream(void **state)
{
    const struct stream stream = begin(*state, false);
    struct connection *connection = &stream.rig->clients[0];

    connection_set_unsent(connection, MIB);
    assert_in_range(yield_until_held(&stream), 1, ITEM_CREDIT / ITEM_BYTES + 1);
    rig_advance(stream.rig, SEND_TIMEOUT_NS - 1);
    connection_set_unsent(connection, MIB - 1);
    rig_advance(stream.rig, SEND_TIMEOUT_NS - 1);
    connection_set_unsent(connection, 0);
    assert_overdue_after(&stream, TIMEOUT_NS);
    connection_set_unsent(connection, MIB);
    yield_until_held(&stream);
    assert_ends_after(&stream, SEND_TIMEOUT_NS, MW_CANCELLED);
}

static void other_answers_do_not_keep_a_stream_held(void **state)
{
    const struct stream stream = begin(*state, false);
    struct connection *connection = &stream.rig->clients[0];
    const struct worker *worker = worker_find(&stream.rig->core, stream.worker->id);

    connection_set_unsent(connection, 600 * KIB);
    yield_until_held(&stream);
    for (int i = 0; i < 6; i++) {
        assert_true(request_is_held(TAILQ_FIRST(&worker->started)));
        connection_set_unsent(connection, 700 * KIB);
        connection_set_unsent(connection, 600 * KIB);
        rig_settle(stream.rig);
    }
    assert_false(request_is_held(TAILQ_FIRST(&worker->started)));
    connection_set_unsent(connection, 0);
}

static void an_item_without_credit_costs_the_worker_its_life(void **state)
{
    const struct stream stream = begin(*state, true);
    const int sent = yield_until_held(&stream);

    yield(&stream);
    assert_int_equal(stream.worker->suspicion.kind, OVERDUE_CORRUPT);
    assert_int_equal(stream.rig->calls[stream.call].items, sent);
}

static void an_item_that_could_not_be_sent_ends_the_stream(void **state)
{
    const struct stream stream = begin(*state, false);

    rig_publish(stream.worker, RECORD_ITEM, stream.attempt, NO_SPAN, NO_SPAN);
    yield(&stream);
    rig_assert_answer(stream.rig, stream.call, MW_TOO_LARGE, true);
    assert_int_equal(stream.rig->calls[stream.call].items, 0);
    assert_false(stream.worker->overdue);
}

static void a_stop_awaits_a_stream_for_one_timeout(void **state)
{
    const struct stream stream = begin(*state, true);

    yield_until_held(&stream);
    rig_advance(stream.rig, 5 * SECOND);
    stop_refuse_work(&stream.rig->core, &(struct stop_terms){NEVER});
    assert_int_equal(stop_awaited(&stream.rig->core).due_ns, stream.rig->core.now_ns + TIMEOUT_NS);
    assert_ends_after(&stream, TIMEOUT_NS, MW_UNAVAILABLE);
}

static void a_reload_ends_a_stream_after_one_timeout(void **state)
{
    const struct stream stream = begin(*state, true);

    yield_until_held(&stream);
    rig_route(stream.rig, 1); /* with the same code */
    rig_advance(stream.rig, 3 * SECOND);
    stream.rig->pools[0].generation++; /* and with a new template for it */
    rig_route(stream.rig, 1);
    rig_advance(stream.rig, 2 * TIMEOUT_NS);
    stream.rig->pools[0].deployed = ++stream.rig->pools[0].generation;
    rig_route(stream.rig, 1);
    assert_ends_after(&stream, TIMEOUT_NS, MW_UNAVAILABLE);
}

static void a_freeze_costs_a_reader_nothing(void **state)
{
    const struct stream stream = begin(*state, true);

    yield_until_held(&stream);
    stream.rig->core.now_ns += 2 * SEND_TIMEOUT_NS;
    core_allow_for_freeze(&stream.rig->core, 2 * SEND_TIMEOUT_NS);
    assert_ends_after(&stream, SEND_TIMEOUT_NS, MW_CANCELLED);
}

static void a_paused_stream_is_not_blamed_for_what_holds_its_loop(void **state)
{
    struct rig *rig = *state;
    struct method_spec *other = rig_method(rig, "other", 0);

    other->deferred = true;
    other->timeout_ns = 2 * TIMEOUT_NS;
    rig_method(rig, "talk", 0);
    rig_route(rig, 1);
    struct rig_worker *worker = rig_spawn(rig, 0);
    const int guilty = rig_send(rig, 0, "other", 0);
    const uint64_t holder = rig_start(rig, worker).attempt;
    rig_advance(rig, OFFER_CHECK_NS);
    const int paused = rig_send_stream(rig, 1, "talk", false);
    rig_start(rig, worker);
    page_stamp(channel_page(worker->channel), holder, rig->core.now_ns);
    rig_advance(rig, TIMEOUT_NS + MILLISECOND);
    rig_assert_answer(rig, paused, MW_TIMEOUT, true);
    assert_false(worker->overdue);
    rig_abort(rig, worker, EXIT_KIND_CRASHED, 0);
    rig_assert_answer(rig, guilty, MW_CRASHED, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(each_item_has_one_timeout),
        RIGGED(an_acknowledging_reader_is_sent_a_window_and_one_credit),
        RIGGED(to_acknowledge_nothing_new_is_not_to_read),
        RIGGED(a_connection_that_drains_at_all_keeps_its_stream),
        RIGGED(other_answers_do_not_keep_a_stream_held),
        RIGGED(an_item_without_credit_costs_the_worker_its_life),
        RIGGED(an_item_that_could_not_be_sent_ends_the_stream),
        RIGGED(a_stop_awaits_a_stream_for_one_timeout),
        RIGGED(a_reload_ends_a_stream_after_one_timeout),
        RIGGED(a_freeze_costs_a_reader_nothing),
        RIGGED(a_paused_stream_is_not_blamed_for_what_holds_its_loop),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
