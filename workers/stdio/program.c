/* program.c: start the warm program, move bytes to and from it, and stop it. Runs in a worker. Owns
 * its pipes. What it has detached from its process group is the supervisor's to kill, as is the
 * program itself if the worker dies. */
#include "program.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "waiting.h"
#include "worker/program.h"

#define LOOK_GAP_MIN_NS (2 * MILLISECOND)
#define LOOK_GAP_MAX_NS (100 * MILLISECOND)
#define EXIT_PATIENCE_NS SECOND /* for one that has closed a pipe */
#define UNSENT_KEPT_BYTES (64 * KIB)

enum {
    BLIND_TICK_MS = 50, /* while mw_poll will not wait */
    RESTING_LOOKS = 3,  /* in a row: one may miss work that passes from thread to thread */
};

struct program program;

static void write_some(void)
{
    struct buf *unsent = &program.unsent;

    if (unsent->size == 0 || program.fds[PIPED_INPUT].fd < 0)
        return;

    const ssize_t size = write(program.fds[PIPED_INPUT].fd, unsent->data, unsent->size);
    if (size > 0)
        buf_consume(unsent, (size_t)size);
    else if (errno != EAGAIN && errno != EINTR)
        program.is_broken = true;
    if (unsent->size == 0 && unsent->consumed + unsent->room > UNSENT_KEPT_BYTES)
        buf_release(unsent);
}

/* Whether there was anything. At the end the descriptor stays open, since the loop may watch it,
 * but it is asked for no more. */
static bool read_some(int which)
{
    struct pollfd *pipe = &program.fds[which];
    struct lines *lines = which == PIPED_OUTPUT ? &program.output : &program.errors;
    char chunk[PIPED_CHUNK_BYTES];
    const ssize_t size = TEMP_FAILURE_RETRY(read(pipe->fd, chunk, sizeof(chunk)));

    if (size > 0) {
        if (which == PIPED_ERRORS)
            tail_add(mw_program_errors(), (struct span){chunk, (size_t)size});
        lines_feed(lines, (struct span){chunk, (size_t)size});
    } else if (size == 0 || errno != EAGAIN) {
        pipe->events = 0;
        program.is_broken |= which == PIPED_OUTPUT;
    }
    return size > 0;
}

bool program_exchange(struct mw_request *request, int64_t deadline_ns)
{
    struct pollfd fds[PIPED_COUNT];
    enum mw_code code = MW_DENIED;

    write_some();
    for (int i = 0; i < PIPED_COUNT; i++) {
        fds[i] = (struct pollfd){program.fds[i].fd, program.fds[i].events};
        if (fds[i].events == 0 || (i == PIPED_INPUT && program.unsent.size == 0))
            fds[i].fd = -1;
    }
    /* mw_poll gives up before the request's deadline, but a hang is the watchdog's to judge. */
    if (request != NULL)
        code = mw_poll(request, fds, PIPED_COUNT,
                       deadline_ns == NEVER ? 0 : MAX(clock_poll_ms(deadline_ns), 1));
    if (code != MW_OK && code != MW_CANCELLED) {
        const int left_ms = clock_poll_ms(deadline_ns);

        /* After a failure nothing is ready, and the caller comes again. */
        (void)poll(fds, PIPED_COUNT, request != NULL ? MIN(left_ms, BLIND_TICK_MS) : left_ms);
    }
    /* Errors first, so that they are logged under the request that the output may end. */
    if (fds[PIPED_ERRORS].revents != 0)
        read_some(PIPED_ERRORS);
    if (fds[PIPED_OUTPUT].revents != 0)
        read_some(PIPED_OUTPUT);
    program.is_broken |= fds[PIPED_EXIT].revents != 0;
    return code != MW_CANCELLED;
}

size_t program_unread(void)
{
    int in_pipe = 0;

    if (ioctl(program.fds[PIPED_INPUT].fd, FIONREAD, &in_pipe) != 0)
        in_pipe = 0; /* the safe guess: it may have read them */
    return program.unsent.size + (size_t)in_pipe;
}

/* Goes on reading meanwhile, so that it does not block on its last words. */
static bool await_end(int64_t patience_ns, struct piped_end *end)
{
    const int64_t deadline_ns = clock_now_ns() + patience_ns;

    *end = (struct piped_end){0};
    program.fds[PIPED_INPUT].events = 0;
    while (!piped_has_ended(program.pid, end)) {
        const int64_t now_ns = clock_now_ns();

        if (now_ns >= deadline_ns)
            return false;
        program_exchange(NULL, MIN(deadline_ns, now_ns + PIPED_EXIT_TICK_MS * MILLISECOND));
    }
    return true;
}

static void read_the_rest(void)
{
    for (int i = 0; i < PIPED_LAST_READS_MAX && read_some(PIPED_ERRORS); i++) {
    }
    lines_finish(&program.errors);
    for (int i = 0; i < PIPED_LAST_READS_MAX && read_some(PIPED_OUTPUT); i++) {
    }
    lines_finish(&program.output);
}

void program_settle(void)
{
    struct piped_end end;
    const bool has_ended = await_end(EXIT_PATIENCE_NS, &end);
    const struct phrase status = text_ending(end.signal, end.status);
    const char *how = end.error == 0 ? status.text : "has ended";

    if (!has_ended)
        how = program.fds[PIPED_OUTPUT].events == 0 ? "closed its standard output"
                                                    : "closed its standard input";
    (void)snprintf(program.ending, sizeof(program.ending), "%s %s", program.name, how);
    if (end.error == 0)
        (void)kill(-program.pid, SIGKILL); /* its request's work must not go on unseen */
    read_the_rest();
}

static bool stops_after(const char *what, const char *next, int64_t patience_ns)
{
    struct piped_end end;

    if (await_end(patience_ns, &end))
        return true;
    mw_log(NULL, MW_LOG_WARNING, "%s still runs %s after %s, and is sent %s", program.name,
           text_duration(patience_ns).text, what, next);
    return false;
}

void program_stop(int64_t within_ns)
{
    struct piped_end end = {0};

    fd_close(&program.fds[PIPED_INPUT].fd);
    if (!stops_after("the end of its input", "TERM", within_ns / 2)) {
        (void)kill(-program.pid, SIGTERM);
        (void)stops_after("TERM", "KILL", within_ns / 4);
    }
    /* If other code in this worker has reaped it, the number may be another's by now. */
    if (!piped_has_ended(program.pid, &end) || end.error == 0)
        (void)kill(-program.pid, SIGKILL);
    if (await_end(within_ns / 8, &end) && end.error == 0)
        (void)waitpid(program.pid, NULL, WNOHANG);
    read_the_rest();
    piped_close(program.fds);
    buf_release(&program.unsent);
}

static int64_t next_look_ns(int64_t began_ns)
{
    const int64_t now_ns = clock_now_ns();

    return now_ns + CLAMP((now_ns - began_ns) / 8, LOOK_GAP_MIN_NS, LOOK_GAP_MAX_NS);
}

static void exchange_until(int64_t deadline_ns)
{
    while (!program.is_broken && clock_now_ns() < deadline_ns)
        program_exchange(NULL, deadline_ns);
}

/* Where /proc cannot show that it waits for input, it is sent a space, which JSON allows before the
 * first request, and is ready once it has read that. This is the last resort, since a program that
 * is closed unused then finds a blank line. The supervisor bounds the wait. */
static void await_reading(int64_t began_ns, int64_t patient_ns)
{
    bool sent_space = false;

    while (!program.is_broken) {
        const enum waiting waiting = waiting_for(program.fds[PIPED_INPUT].fd);

        if (waiting > WAITING_UNKNOWN || (sent_space && program_unread() == 0))
            return;
        if (!sent_space && (waiting == WAITING_UNKNOWN || clock_now_ns() > patient_ns)) {
            buf_append(&program.unsent, " ", 1);
            sent_space = true;
        }
        exchange_until(next_look_ns(began_ns));
    }
}

bool program_await_rest(int64_t deadline_ns)
{
    const int64_t began_ns = clock_now_ns();

    for (int looks = 0; !program.is_broken && clock_now_ns() < deadline_ns;) {
        looks = program_unread() == 0 && waiting_at_rest() ? looks + 1 : 0;
        if (looks == RESTING_LOOKS)
            return true;
        exchange_until(looks > 0 ? clock_now_ns() + LOOK_GAP_MIN_NS : next_look_ns(began_ns));
    }
    return false;
}

/* One that reads on a thread or from an event loop may still be loading. That is part of its boot:
 * it must not use up a request's timeout or max_memory, and its failure must stop a reload. */
static void await_loading(int64_t patient_ns)
{
    if (clock_now_ns() < patient_ns && !program_await_rest(patient_ns) && !program.is_broken)
        mw_log(NULL, MW_LOG_WARNING,
               "%s reads its input, but is still busy after half of boot_timeout; it is taken to "
               "be ready",
               program.name);
}

static void log_errors(const struct line *line)
{
    line_log(program.name, line);
}

bool program_start(void (*take)(const struct line *line), int64_t boot_timeout_ns)
{
    /* JSON's escapes and numbers can take three times the room, and the envelope takes some. */
    const size_t line_max = 3 * (size_t)mw_setting("max_message").via.u64 + 64 * KIB;
    const int64_t began_ns = clock_now_ns();
    const int error = piped_spawn(program.argv, program.fds, &program.pid);
    char note[sizeof(program.name) + 64];

    if (error != 0) {
        piped_close(program.fds);
        mw_boot_error("cannot run %s: %s", program.argv[0], strerror(error));
        return false;
    }
    program.output = (struct lines){take, line_max};
    program.errors = (struct lines){log_errors};
    (void)snprintf(note, sizeof(note), "%s has not begun to read its standard input", program.name);
    mw_program_note(note);
    await_reading(began_ns, began_ns + boot_timeout_ns / 2);
    mw_program_note("");
    await_loading(began_ns + boot_timeout_ns / 2);
    if (!program.is_broken)
        return true;
    program_settle();
    program_stop(EXIT_PATIENCE_NS);
    mw_boot_error(
        "%s at its start; it must keep running, and read requests from its standard input",
        program.ending);
    return false;
}
