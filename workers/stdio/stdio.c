/* stdio.c: serve the pool's `stdio` methods from one program that each worker keeps running. A
 * request holds the worker's loop until the program answers, so the watchdog sees the two as one.
 */
#include <ev.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "call.h"
#include "program.h"
#include "waiting.h"
#include "worker/program.h"

#define FIRST_LOOK_NS (10 * MILLISECOND)
#define LOOK_GAP_MAX_NS SECOND
#define REST_PATIENCE_NS (2 * SECOND)

struct method {
    char *name;
    int64_t timeout_ns;
};

static struct method *methods;
static struct call call;
static ev_io watchers[PIPED_COUNT]; /* between requests; there is none for the input */
static bool has_note;

static int64_t duration_setting(const char *name)
{
    return (int64_t)mw_setting(name).via.u64;
}

static void take_line(const struct line *line)
{
    /* A stream that would not stop would flood the log until its program is gone. */
    if (!call_take(&call, line) && !(call.is_out_of_step && line->is_object))
        line_log(program.name, line);
}

static void stop_watching(void)
{
    for (int i = PIPED_OUTPUT; i < PIPED_COUNT; i++)
        ev_io_stop(mw_loop(), &watchers[i]);
}

/* The likely mistakes of a program that seems to hang, or NULL. */
static const char *guess_mistake(void)
{
    if (call.saw_near_miss)
        return "wrote something that is not quite its answer, and the log has it; an answer is one "
               "JSON object on a line of its own, with the request's id as a number";
    if (program.output.partial.size > 0)
        return "has written part of a line; it must end each answer with a newline, and flush its "
               "standard output";
    if (!call.has_answered && !call.is_heard && program_unread() == 0 &&
        waiting_for(program.fds[PIPED_INPUT].fd) == WAITING_BLOCKS)
        return "has read the request and waits for more input, but no answer has come; it probably "
               "buffers its standard output, and must flush that after each line; or it reads on "
               "to "
               "the end of its input, and must read one line at a time";
    return NULL;
}

/* The supervisor may kill this worker at any time, so the note is kept ready. */
static void set_note(const char *mistake)
{
    char note[320] = "";

    if (mistake != NULL)
        (void)snprintf(note, sizeof(note), "%s %s", program.name, mistake);
    if (mistake != NULL || has_note)
        mw_program_note(note);
    has_note = mistake != NULL;
}

/* Until the program answers or breaks, or its items are no longer wanted. A call that is cancelled
 * runs on, as any blocking handler's does. */
static void await_answer(void)
{
    const int64_t began_ns = clock_now_ns();
    int64_t look_ns = began_ns + FIRST_LOOK_NS;
    bool is_wanted = true;

    while (call.is_open && !call.is_stopped && !program.is_broken) {
        is_wanted &= program_exchange(is_wanted ? call.request : NULL, look_ns);
        call.is_stopped |= !is_wanted && call.is_stream;

        const int64_t now_ns = clock_now_ns();
        if (call.is_open && now_ns >= look_ns) {
            set_note(guess_mistake());
            look_ns = now_ns + CLAMP((now_ns - began_ns) / 2, FIRST_LOOK_NS, LOOK_GAP_MAX_NS);
        }
    }
    set_note(NULL);
}

/* Items that are dropped do not restart the timeout, so this ends before the watchdog would act. */
static void await_end_of_stream(const struct method *method, int64_t began_ns)
{
    const int64_t limit_ns = call.request != NULL
                                 ? method->timeout_ns
                                 : MIN(method->timeout_ns, duration_setting("timeout_ns"));
    const int64_t patient_ns = clock_now_ns() + duration_setting("close_timeout_ns");
    const int64_t deadline_ns = MIN(patient_ns, MAX(call.item_ns, began_ns) + limit_ns / 4 * 3);

    call_cancel(&call, &program.unsent);
    while (call.is_open && !program.is_broken && clock_now_ns() < deadline_ns)
        program_exchange(NULL, deadline_ns);
    /* If it dies of the notification, that must not be laid to the next request. */
    if (!call.is_open)
        (void)program_await_rest(MIN(deadline_ns, clock_now_ns() + REST_PATIENCE_NS));
    if (!call.is_open || program.is_broken)
        return;
    mw_log(NULL, MW_LOG_WARNING, "%s has not answered after %s, and is replaced", program.name,
           call.is_stream ? "stream.cancel" : "its request failed");
    call.is_out_of_step = true;
}

/* A request that it never began to read goes back to the queue, for another worker. */
static void lose_program(size_t request_size)
{
    stop_watching();
    program_settle();

    const bool is_owed = call.is_open && !call.is_stopped;
    if (is_owed && program_unread() < request_size)
        mw_program_crashed(program.ending);
    mw_program_ended(program.ending);
    if (is_owed) {
        mw_throttled(call.request);
        call.request = NULL;
    }
}

static void serve(struct mw_request *request)
{
    const struct method *method = mw_context(request);
    const int64_t began_ns = clock_now_ns();
    const size_t earlier_size = program.unsent.size;

    if (!call_begin(&call, request, method->name, &program.unsent))
        return;

    const size_t request_size = program.unsent.size - earlier_size;
    await_answer();
    if (call.is_open && call.is_stopped && !program.is_broken)
        await_end_of_stream(method, began_ns);
    if (program.is_broken)
        lose_program(request_size);
    if (call.is_out_of_step)
        mw_retire();
    if (call.request != NULL)
        MW_FAIL(call.request, .code = MW_CANCELLED, .message = "the stream was cancelled");
    call.request = NULL;
    call.is_open = false;
}

static void on_idle_activity(struct ev_loop *loop, ev_io *watcher, int events UNUSED)
{
    program_exchange(NULL, 0);
    if (program.is_broken)
        lose_program(0);
    else if (program.fds[watcher - watchers].events == 0)
        ev_io_stop(loop, watcher);
}

static void *open_program(void *context UNUSED)
{
    const msgpack_object boot_timeout = mw_member(mw_setting("stdio"), "boot_timeout_ns");

    if (!program_start(take_line, (int64_t)boot_timeout.via.u64))
        return NULL;
    for (int i = PIPED_OUTPUT; i < PIPED_COUNT; i++) {
        ev_io_init(&watchers[i], on_idle_activity, program.fds[i].fd, EV_READ);
        if (program.fds[i].fd >= 0)
            ev_io_start(mw_loop(), &watchers[i]);
    }
    return &program;
}

static void close_program(void *handle UNUSED, void *context UNUSED)
{
    stop_watching();
    program_stop(duration_setting("close_timeout_ns"));
}

static void read_command(msgpack_object_array words)
{
    program.argv = xcalloc(words.size + 1, sizeof(*program.argv));
    for (uint32_t i = 0; i < words.size; i++)
        program.argv[i] = xmemdup(words.ptr[i].via.bin.ptr, words.ptr[i].via.bin.size);

    struct buf name = {0};
    text_repair(&name, span_of(basename(program.argv[0])));
    text_copy(program.name, sizeof(program.name), buf_span(&name));
    buf_release(&name);
}

static bool add_methods(msgpack_object_map timeouts)
{
    char doc[sizeof(program.name) + 16];

    (void)snprintf(doc, sizeof(doc), "Answered by %s.", program.name);
    methods = xcalloc(timeouts.size, sizeof(*methods));
    for (uint32_t i = 0; i < timeouts.size; i++) {
        const msgpack_object_str name = timeouts.ptr[i].key.via.str;

        methods[i] =
            (struct method){xmemdup(name.ptr, name.size), (int64_t)timeouts.ptr[i].val.via.u64};
        if (!mw_add_method(
                &(struct mw_method){
                    .name = methods[i].name, .handler = serve, .doc = doc, .context = &methods[i]},
                sizeof(struct mw_method)))
            return false;
    }
    return true;
}

static bool load(void)
{
    const msgpack_object setting = mw_setting("stdio");

    if (setting.type != MSGPACK_OBJECT_MAP) {
        mw_boot_error("the pool has no `stdio` program");
        return false;
    }
    /* The usual reason for an answer that never comes. If this fails, the program must flush. */
    (void)setenv("PYTHONUNBUFFERED", "1", 0);
    read_command(mw_member(setting, "command").via.array);
    return add_methods(mw_member(setting, "methods").via.map);
}

MW_MODULE(.load = load, .resources = MW_RESOURCES(
                            {.name = "stdio", .open = open_program, .close = close_program}));
