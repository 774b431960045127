/* module_streams.c: the handlers that stream, in each way that worker.h offers. A source makes the
 * plan's items, with a pause of `argument` microseconds between them if it is deferred. */
#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "module.h"

enum {
    ITEMS_PER_TURN = 100 /* so that the worker's other requests go on */
};

#define NEXT_ITEM(call)                                                                            \
    MW_ARRAY(                                                                                      \
        mw_int((int64_t)(call)->serial),                                                           \
        mw_bytes((call)->padding.ptr, witness_item_padding((call)->padding.size, (call)->index)),  \
        mw_int((call)->index))

/* The runner takes this for a violation if it ever arrives. */
static void give_up(const struct call *call, const char *why)
{
    call_slot(call)->stopped_ns = clock_now_ns();
    mw_fail(call->request, "gave_up", "%s", why);
}

/* False if the request has been answered. */
static bool yield(struct call *call, msgpack_object item)
{
    const enum mw_code code = mw_yield(call->request, item);

    if (code != MW_OK) {
        give_up(call, mw_code_name(code));
        return false;
    }
    call_hop(call)->items_sent = ++call->index;
    return true;
}

/* False if the request has been answered. */
static bool await_room(struct call *call, mw_room_callback *callback)
{
    if (mw_cancelled(call->request))
        give_up(call, "cancelled");
    else if (mw_on_room(call->request, callback, call) != MW_OK)
        give_up(call, mw_last_error());
    else
        return true;
    return false;
}

/* ---- Sources ---- */

static bool has_more(const struct call *call)
{
    return call->index + (call->plan.ending == END_OTHERWISE) < call->plan.items;
}

static void end_source(const struct call *call)
{
    if (witness_ending_is_fatal(call->plan.ending)) {
        call_hop(call)->exposed = true;
        call_end_worker(call->request, call->plan.ending);
    } else if (call->plan.ending == END_FAILS) {
        call_fail_as_planned(call);
    } else {
        mw_return(call->request, call->index < call->plan.items ? NEXT_ITEM(call) : mw_nil());
    }
}

static void run_source(struct call *call)
{
    while (has_more(call)) {
        if (!yield(call, NEXT_ITEM(call)))
            return;
    }
    end_source(call);
}

static void stress_stream(struct mw_request *request)
{
    struct call call;

    if (call_begin(request, &call, false))
        run_source(&call);
}

static void *source_thread(void *call)
{
    run_source(call);
    free(call);
    return NULL;
}

static void stress_stream_thread(struct mw_request *request)
{
    struct call *call = call_begin_deferred(request);
    pthread_t thread;

    if (call == NULL)
        return;

    const int error = pthread_create(&thread, NULL, source_thread, call);
    if (error == 0) {
        (void)pthread_detach(thread);
        return;
    }
    mw_fail(request, "no_thread", "cannot start a thread: %s", strerror(error));
    free(call);
}

/* False if the request has been answered. */
static bool take_turn(struct call *call, mw_room_callback *again)
{
    for (int i = 0; i < ITEMS_PER_TURN && has_more(call) && mw_has_room(call->request); i++) {
        if (!yield(call, NEXT_ITEM(call)))
            return false;
        if (call->argument > 0) {
            ev_timer_set(&call->timer, (double)call->argument / 1e6, 0);
            ev_timer_start(mw_loop(), &call->timer);
            return true;
        }
    }
    if (has_more(call))
        return await_room(call, again);
    end_source(call);
    return false;
}

static void on_source_room(void *call, struct mw_request *request UNUSED)
{
    if (!take_turn(call, on_source_room))
        free(call);
}

static void on_pause_over(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    if (!await_room(timer->data, on_source_room))
        free(timer->data);
}

static void stress_stream_in_turns(struct mw_request *request)
{
    struct call *call = call_begin_deferred(request);

    if (call == NULL)
        return;
    ev_init(&call->timer, on_pause_over);
    call->timer.data = call;
    if (!await_room(call, on_source_room))
        free(call);
}

/* ---- Pipes, which pass on the items of the next hop ---- */

static const char *next_stage(const struct call *call)
{
    const uint8_t stage = call->plan.stages[(call->hop + 1) % WITNESS_HOPS];

    return stream_methods[stage > STAGE_NONE ? stage - STAGE_SOURCE : 0].name;
}

static bool open_source(struct call *call, mw_stream_callback *ready)
{
    if (mw_stream_start(call->request, next_stage(call), NEXT_PARAMS(call, call->argument), NULL,
                        ready, call, &call->source) == MW_OK)
        return true;
    give_up(call, mw_last_error());
    return false;
}

/* Takes `next`. False if the request has been answered. */
static bool pass_item_on(struct call *call, struct mw_answer *next)
{
    bool goes_on = false;

    if (mw_answer_is_item(next)) {
        size_t size = 0;
        const void *item = mw_answer_result_bytes(next, &size);

        call_next_hop(call)->items_taken++;
        goes_on = yield(call, mw_encoded(item, size));
    } else if (call_hear(call, next)) {
        mw_return(call->request, mw_nil());
    }
    mw_answer_free(next);
    return goes_on;
}

static void stress_pipe(struct mw_request *request)
{
    struct call call;

    if (!call_begin(request, &call, false) || !open_source(&call, NULL))
        return;
    while (pass_item_on(&call, mw_stream_next(call.source)))
        continue;
    mw_stream_close(call.source);
}

/* It waits for one thing at a time: for room, or for `ready`. False if it has been answered. */
static bool pump(struct call *call, mw_room_callback *again)
{
    for (int i = 0; i < ITEMS_PER_TURN && mw_has_room(call->request); i++) {
        struct mw_answer *next = mw_stream_next(call->source);

        if (next == NULL)
            return true;
        if (!pass_item_on(call, next))
            return false;
    }
    return await_room(call, again);
}

static void on_pipe_room(void *context, struct mw_request *request UNUSED)
{
    struct call *call = context;

    if (pump(call, on_pipe_room))
        return;
    mw_stream_close(call->source);
    free(call);
}

static void on_pipe_ready(void *call, struct mw_stream *source UNUSED)
{
    on_pipe_room(call, NULL);
}

static void stress_pipe_defer(struct mw_request *request)
{
    struct call *call = call_begin_deferred(request);

    if (call != NULL && !open_source(call, on_pipe_ready))
        free(call);
}

static void stress_collect(struct mw_request *request)
{
    struct call call;

    if (!call_begin(request, &call, false))
        return;

    struct mw_answer *answer =
        mw_call(request, next_stage(&call), NEXT_PARAMS(&call, call.argument), NULL);
    const msgpack_object *list = mw_answer_result(answer);
    bool goes_on = call_hear(&call, answer);

    if (goes_on && (list == NULL || list->type != MSGPACK_OBJECT_ARRAY)) {
        give_up(&call, "the result is no list");
        goes_on = false;
    }
    while (goes_on && call.index < list->via.array.size)
        goes_on = yield(&call, list->via.array.ptr[call.index]);
    if (goes_on)
        mw_return(request, mw_nil());
    mw_answer_free(answer);
}

/* The first are in the order of enum stage. */
const struct mw_method stream_methods[] = {
    {"stress.stream", stress_stream, "Waits in mw_yield.", .streams = true},
    {"stress.stream_turns", stress_stream_in_turns, "Keeps its worker, whose loop turns.",
     .streams = true},
    {"stress.stream_defer", stress_stream_in_turns, "Yields when there is room.", .deferred = true,
     .streams = true},
    {"stress.stream_thread", stress_stream_thread, "Yields from a thread.", .deferred = true,
     .streams = true},
    {"stress.pipe", stress_pipe, "Blocks on the next hop's items.", .streams = true},
    {"stress.pipe_defer", stress_pipe_defer, "Is called back for the next hop's items.",
     .deferred = true, .streams = true},
    {"stress.collect", stress_collect, "Asks the next hop for its list.", .streams = true},
    {"stress.stream_again", stress_stream, "As stress.stream, and idempotent.", .idempotent = true,
     .streams = true},
    {"stress.stream_defer_again", stress_stream_in_turns, "As stress.stream_defer, and idempotent.",
     .deferred = true, .idempotent = true, .streams = true},
    {NULL},
};
