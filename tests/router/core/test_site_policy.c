/* test_site_policy.c: who reaches a site, and the limits of its requests, on a fake clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "router_rig.h"
#include "wire/ack.h"
#include "wire/web.h"

#define TIMEOUT_NS SECOND
#define CLOSE_TIMEOUT_NS (5 * SECOND)
#define METHOD "a.http"

struct visit {
    int call;
    uint64_t attempt;
};

static struct rig_worker *open_site(struct rig *rig)
{
    struct method_spec *spec = rig_method(rig, METHOD, 0);

    spec->site = spec->deferred = true;
    rig_method(rig, "plain", 0);
    rig_method(rig, "b.http", 1)->site = true;
    rig->pools[0].close_timeout_ns = CLOSE_TIMEOUT_NS;
    rig->core.settings.send_timeout_ns = 10 * SECOND;
    rig_route(rig, 1);
    rig_listen_for_site(rig);
    return rig_spawn(rig, 0);
}

/* Each has a connection of its own. */
static int ask(struct rig *rig, const char *method)
{
    const int call = rig_relay(rig, (struct rig_relay){(uint32_t)rig->call_count + 1, "x", method,
                                                       .composed = true, .stream = true});

    rig_settle(rig);
    return call;
}

static struct visit visit(struct rig *rig, struct rig_worker *worker)
{
    const int call = ask(rig, METHOD);
    const uint64_t attempt = rig_start(rig, worker).attempt;

    page_rest(channel_page(worker->channel));
    return (struct visit){call, attempt};
}

static void say(struct rig *rig, struct rig_worker *worker, enum record_type type,
                struct visit about, struct span body)
{
    rig_publish(worker, type, about.attempt, body, NO_SPAN);
    rig_settle(rig);
}

static struct visit linger(struct rig *rig, struct rig_worker *worker)
{
    const struct visit begun = visit(rig, worker);

    say(rig, worker, RECORD_LINGER, begun, NO_SPAN);
    return begun;
}

static void hang_up(struct rig *rig, struct visit visit)
{
    rig_hang_up(rig, (uint32_t)rig->calls[visit.call].client);
    rig_settle(rig);
}

static void assert_told(struct rig_worker *worker, uint32_t type)
{
    enum mw_code code;
    uint64_t id;

    assert_int_equal(rig_next_control(worker, &id, &code), type);
}

static void assert_overdue_after(struct rig *rig, struct rig_worker *worker, int64_t span_ns)
{
    rig_advance(rig, span_ns - 1);
    assert_told(worker, 0);
    rig_advance(rig, 1);
    assert_told(worker, RECORD_OVERDUE);
}

static void part(struct rig *rig, struct rig_worker *worker)
{
    recall_and_drain(worker_find(&rig->core, worker->id));
    assert_told(worker, RECORD_PARTING);
}

static void a_site_and_all_else_are_kept_apart(void **state)
{
    static const char *const others[] = {"plain",       "b.http",     "pool.methods",
                                         "pool.health", "event.fire", "pool.is_command"};
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    enum mw_code code;
    uint64_t id;

    for (size_t i = 0; i < COUNT_OF(others); i++)
        rig_assert_answer(rig, ask(rig, others[i]), MW_DENIED, false);
    rig_assert_answer(rig, rig_send(rig, 0, METHOD, 0), MW_DENIED, false);
    rig_call_from(worker, 1, 0, METHOD);
    rig_start_job_from(worker, 2, "7", METHOD, 0);
    rig_reserve_from(worker, 3, METHOD, false);
    rig_settle(rig);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(rig_next_control(worker, &id, &code), RECORD_CALL_ERROR);
        assert_int_equal(code, MW_DENIED);
    }
}

static void a_waiting_call_is_refused_if_its_method_becomes_a_sites(void **state)
{
    struct rig *rig = *state;
    struct method_spec *spec = rig_method(rig, METHOD, 0);

    rig_route(rig, 1);
    const int call = rig_send(rig, 0, METHOD, 0);
    spec->site = true;
    rig_route(rig, 1);
    rig_assert_answer(rig, call, MW_DENIED, false);
}

static void an_early_answer_keeps_its_slot_and_its_limit(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    const struct visit early = visit(rig, worker);

    say(rig, worker, RECORD_EARLY_RESULT, early, span_of("\xc3"));
    rig_assert_answer(rig, early.call, MW_OK, true);
    assert_int_equal(rig->calls[early.call].items, 0);
    assert_int_equal(worker_used_slots(worker_find(&rig->core, worker->id)), 1);
    hang_up(rig, early);
    assert_overdue_after(rig, worker, TIMEOUT_NS);
    rig_advance(rig, CLOSE_TIMEOUT_NS - 1);
    assert_false(worker->retiring);
    rig_advance(rig, 1);
    assert_true(worker->retiring && worker->drained);
}

static void a_result_that_does_not_ring_is_found_within_a_millisecond(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    const struct span result = span_of("\xc3");

    for (int64_t after_ns = 0; after_ns < 3 * MILLISECOND; after_ns += MILLISECOND / 2) {
        const struct visit view = visit(rig, worker);

        rig_advance(rig, after_ns);
        channel_put(worker->channel, RING_OUT, RECORD_EARLY_RESULT, view.attempt, &result, 1);
        channel_wake_lazily(worker->channel);
        rig_settle(rig);
        assert_true(after_ns > 0 || rig->calls[view.call].answers == 0);
        rig_advance(rig, MILLISECOND);
        rig_assert_answer(rig, view.call, MW_OK, true);
        rig_finish(worker, view.attempt, 1);
    }
}

static void a_view_whose_caller_has_left_can_still_call(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    struct rig_worker *other = rig_spawn(rig, 0);
    const struct visit left = visit(rig, other);

    hang_up(rig, left);
    assert_told(other, RECORD_CANCEL);
    rig_call_from(other, 1, left.attempt, "plain");
    rig_serve_one(rig, worker, 1);
    assert_told(other, RECORD_CALL_RESULT);
    assert_overdue_after(rig, other, TIMEOUT_NS);
}

static void lingering_requests_take_no_slot_and_no_timer(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    struct visit last = {0};

    for (int i = 0; i < 1000; i++)
        last = linger(rig, worker);
    rig_advance(rig, 100 * TIMEOUT_NS);
    assert_int_equal(rig->core.unanswered, 1000);
    assert_int_equal(rig->core.timers.count, 1);
    assert_true(core_next_deadline_ns(&rig->core) > rig->core.now_ns + TIMEOUT_NS / 2);

    hang_up(rig, last);
    assert_told(worker, RECORD_CANCEL);
    assert_overdue_after(rig, worker, TIMEOUT_NS);
    rig_replace_service(rig);
}

static void a_lingering_request_that_holds_the_loop_is_wedged(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    const struct visit holder = linger(rig, worker);

    rig_advance(rig, 10 * TIMEOUT_NS + 7);
    page_stamp(channel_page(worker->channel), holder.attempt, rig->core.now_ns);
    rig_advance(rig, TIMEOUT_NS - 1);
    assert_false(worker->overdue);
    rig_advance(rig, 1);
    assert_true(worker->overdue && worker->suspicion.attempt == holder.attempt);
    page_rest(channel_page(worker->channel));
    rig_advance(rig, 10 * MILLISECOND);
    assert_false(worker->overdue);
}

static void lingering_requests_do_not_hide_a_deaf_worker(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);

    linger(rig, worker);
    ask(rig, METHOD);
    rig_advance(rig, TIMEOUT_NS + 10 * MILLISECOND);
    assert_true(worker->overdue && worker->suspicion.kind == OVERDUE_DEAF);
}

static void a_request_is_not_stuck_while_another_holds_the_loop(void **state)
{
    struct rig *rig = *state;

    struct rig_worker *worker = open_site(rig);
    rig->pools[0].close_timeout_ns = TIMEOUT_NS / 4;
    rig_route(rig, 1);
    const struct visit victim = visit(rig, worker);
    rig_advance(rig, TIMEOUT_NS - 1);
    page_stamp(channel_page(worker->channel), visit(rig, worker).attempt, rig->core.now_ns);
    rig_advance(rig, TIMEOUT_NS - 1);
    rig_assert_answer(rig, victim.call, MW_TIMEOUT, true);
    assert_false(worker->retiring);
}

static void send_head(struct rig *rig, struct rig_worker *worker, struct visit to,
                      struct span fields)
{
    struct buf head = {0};

    web_pack_piece(&head, &(struct web_piece){WEB_PIECE_HEAD, 200, .fields = fields});
    say(rig, worker, RECORD_ITEM, to, buf_span(&head));
    buf_release(&head);
}

/* Sends so many items of this size in each half of a timeout. Returns for how long it could. */
static int64_t trickle(struct rig *rig, struct rig_worker *worker, struct visit to, int count,
                       size_t size, int64_t most_ns)
{
    const int64_t began_ns = rig->core.now_ns;
    enum mw_code code;
    uint64_t id;

    while (rig->calls[to.call].answers == 0 && rig->core.now_ns < began_ns + most_ns) {
        for (int i = 0; i < count; i++) {
            rig_yield(worker, to.attempt, size);
            rig_settle(rig);
        }
        rig_credit(rig, (uint32_t)rig->calls[to.call].client, INT64_MAX);
        rig_advance(rig, TIMEOUT_NS / 2);
        while (rig_next_control(worker, &id, &code) != 0) {
        }
    }
    return rig->core.now_ns - began_ns;
}

static void a_parting_worker_ends_a_feed_after_one_timeout(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    const struct visit feed = linger(rig, worker);

    send_head(rig, worker, feed, NO_SPAN);
    part(rig, worker);
    assert_int_equal(trickle(rig, worker, feed, 1, 10, 100 * SECOND), TIMEOUT_NS);
    rig_assert_answer(rig, feed.call, MW_UNAVAILABLE, true);
}

static void a_parting_worker_keeps_a_download_that_has_a_length(void **state)
{
    static const char fields[] = "Content-Length\0009";
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    const struct visit download = linger(rig, worker);

    send_head(rig, worker, download, (struct span){fields, sizeof(fields)});
    part(rig, worker);
    assert_int_equal(trickle(rig, worker, download, 1, 10, 4000 * SECOND), 4000 * SECOND);
    assert_overdue_after(rig, worker, TIMEOUT_NS / 2);
}

static void a_parting_worker_keeps_a_fast_reply_for_an_hour(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    const struct visit download = visit(rig, worker);

    send_head(rig, worker, download, NO_SPAN);
    part(rig, worker);
    assert_int_equal(trickle(rig, worker, download, 9, 16000, 4000 * SECOND), 3600 * SECOND);
}

static void shutdown_timeout_limits_what_has_no_end_of_its_own(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    const struct visit task = linger(rig, worker);

    rig->core.settings.shutdown_timeout_ns = TIMEOUT_NS / 4;
    say(rig, worker, RECORD_EARLY_RESULT, task, span_of("\xc3"));
    rig_advance(rig, 10 * TIMEOUT_NS);

    const struct visit view = visit(rig, worker);
    part(rig, worker);
    assert_overdue_after(rig, worker, TIMEOUT_NS / 4);
    rig_advance(rig, TIMEOUT_NS / 2);
    rig_finish(worker, view.attempt, 1);
    rig_finish(worker, task.attempt, 1);
    rig_settle(rig);
    rig_assert_answer(rig, view.call, MW_OK, true);
    assert_true(worker->drained);
}

static void a_stop_gives_what_lingers_one_timeout(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    const struct visit feed = linger(rig, worker);

    rig_advance(rig, 10 * TIMEOUT_NS);
    stop_refuse_work(&rig->core, &(struct stop_terms){NEVER});
    assert_told(worker, RECORD_PARTING);
    assert_overdue_after(rig, worker, TIMEOUT_NS);
    assert_false(rig->quiet);
    rig_finish(worker, feed.attempt, 1);
    rig_settle(rig);
    assert_true(rig->quiet);
}

static void send_items(struct rig *rig, struct visit to, int count, size_t size)
{
    for (int i = 0; i < count; i++) {
        rig_relay_item(rig, to.call, size);
        rig_settle(rig);
    }
}

static void a_callers_items_are_bounded_by_its_window(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    const struct visit socket = linger(rig, worker);
    const uint64_t taken = 4;

    send_head(rig, worker, socket, NO_SPAN);
    send_items(rig, socket, 4, 2 * ACK_WINDOW_BYTES); /* past the rig's max_message too */
    for (int i = 0; i < 4; i++)
        assert_told(worker, RECORD_CALLER_ITEM);
    say(rig, worker, RECORD_ITEMS_TAKEN, socket, SPAN_OF(taken));
    assert_int_equal(rig->calls[socket.call].taken, taken);
    send_items(rig, socket, 4, ACK_WINDOW_BYTES);
    assert_int_equal(rig->calls[socket.call].answers, 0);
    send_items(rig, socket, 2, 1);
    rig_assert_answer(rig, socket.call, MW_BAD_REQUEST, true);
}

static void many_callers_items_do_not_cost_a_busy_worker_its_life(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    struct visit socket = {0};
    int count = 0;

    do {
        assert_true(++count < 1000);
        socket = linger(rig, worker);
        send_head(rig, worker, socket, NO_SPAN);
        send_items(rig, socket, 60, 16000);
    } while (rig->calls[socket.call].answers == 0);
    rig_assert_answer(rig, socket.call, MW_OVERLOADED, true);
    assert_false(worker->overdue);
}

static void a_false_record_costs_only_its_worker(void **state)
{
    static const struct {
        enum record_type type;
        const char *body;
        uint64_t id_offset;
    } lies[] = {
        {RECORD_EARLY_RESULT, ""},
        {RECORD_EARLY_RESULT, "\x92\x01"},
        {RECORD_EARLY_RESULT, "\xc0", 99},
        {RECORD_LINGER, ""}, /* for a second time */
        {RECORD_LINGER, "", 99},
        {RECORD_ITEMS_TAKEN, "short"},
        {RECORD_ITEMS_TAKEN, "12345678", 99},
    };
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);

    for (size_t i = 0; i < COUNT_OF(lies); i++, worker = rig_spawn(rig, 0)) {
        struct visit about = linger(rig, worker);

        about.attempt += lies[i].id_offset;
        say(rig, worker, lies[i].type, about, span_of(lies[i].body));
        assert_true(worker->overdue && worker->suspicion.kind == OVERDUE_CORRUPT);
        assert_int_equal(rig->calls[about.call].answers, 0);
    }
}

static void a_worker_that_says_too_much_gets_no_second_answer_through(void **state)
{
    struct rig *rig = *state;
    struct rig_worker *worker = open_site(rig);
    const struct visit socket = linger(rig, worker);
    const uint64_t all = UINT64_MAX;

    say(rig, worker, RECORD_ITEMS_TAKEN, socket, SPAN_OF(all));
    send_head(rig, worker, socket, NO_SPAN);
    send_items(rig, socket, 3, 10);
    for (int i = 0; i < 2; i++) {
        say(rig, worker, RECORD_ITEMS_TAKEN, socket, SPAN_OF(all));
        say(rig, worker, RECORD_EARLY_RESULT, socket, span_of("\xc0"));
        send_head(rig, worker, socket, NO_SPAN);
    }
    assert_int_equal(rig->calls[socket.call].items, 1);
    assert_int_equal(rig->calls[socket.call].answers, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(a_site_and_all_else_are_kept_apart),
        RIGGED(a_waiting_call_is_refused_if_its_method_becomes_a_sites),
        RIGGED(an_early_answer_keeps_its_slot_and_its_limit),
        RIGGED(a_result_that_does_not_ring_is_found_within_a_millisecond),
        RIGGED(a_view_whose_caller_has_left_can_still_call),
        RIGGED(lingering_requests_take_no_slot_and_no_timer),
        RIGGED(a_lingering_request_that_holds_the_loop_is_wedged),
        RIGGED(lingering_requests_do_not_hide_a_deaf_worker),
        RIGGED(a_request_is_not_stuck_while_another_holds_the_loop),
        RIGGED(a_parting_worker_ends_a_feed_after_one_timeout),
        RIGGED(a_parting_worker_keeps_a_download_that_has_a_length),
        RIGGED(a_parting_worker_keeps_a_fast_reply_for_an_hour),
        RIGGED(shutdown_timeout_limits_what_has_no_end_of_its_own),
        RIGGED(a_stop_gives_what_lingers_one_timeout),
        RIGGED(a_callers_items_are_bounded_by_its_window),
        RIGGED(many_callers_items_do_not_cost_a_busy_worker_its_life),
        RIGGED(a_false_record_costs_only_its_worker),
        RIGGED(a_worker_that_says_too_much_gets_no_second_answer_through),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
