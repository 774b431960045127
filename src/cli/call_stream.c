/* call_stream.c: print a stream's items as they come, no faster than the output takes them.
 *
 * It waits only in poll, with the fatal signals held back. So however it is stopped, the server is
 * told first: over TCP or NATS it would not see a mere exit until the next item. */
#include "cli/call_stream.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "cli/view.h"
#include "wire/json_stream.h"

struct printer {
    struct remote *remote;
    uint32_t stream;
    bool raw, on_terminal;
    bool in_line; /* raw text on a terminal has left one unfinished */
    struct buf out;
    struct mw_answer *answer; /* once nothing more will be added to `out` */
};

static void add_raw(struct printer *printer, struct span bytes)
{
    if (!printer->on_terminal) {
        buf_append(&printer->out, bytes.data, bytes.size);
    } else if (bytes.size > 0) {
        text_escape_lines(&printer->out, bytes);
        printer->in_line = bytes.data[bytes.size - 1] != '\n';
    }
}

/* An item that JSON cannot hold ends the stream, with the error that such a result would get. */
static void add_item(struct printer *printer, struct span item)
{
    struct json_writer writer = {.rest = item};
    const size_t before = printer->out.size;
    struct span bytes;

    if (printer->raw && (read_str(&item, &bytes) || read_bin(&item, &bytes))) {
        add_raw(printer, bytes);
        return;
    }

    const int outcome = json_writer_next(&writer, &printer->out, SIZE_MAX);
    if (outcome != ERANGE) {
        buf_append(&printer->out, "\n", 1);
        printer->out.failed |= outcome != 0;
        printer->in_line = false;
        return;
    }

    struct buf error = {0};
    buf_truncate(&printer->out, before);
    json_pack_stand_in(&error, (struct span){0}, writer.why);
    printer->out.failed |= error.failed;
    printer->answer = answer_create(buf_span(&error), (struct span){0});
    buf_release(&error);
}

static void on_next(void *context, const struct mw_answer *next)
{
    struct printer *printer = context;
    const struct span value = answer_result_span(next);

    /* A server that knows no streams gives a result. */
    if (mw_answer_is_item(next) || (value.size > 0 && !span_is(value, "\xc0")))
        add_item(printer, value);
    if (printer->answer == NULL && !mw_answer_is_item(next))
        printer->answer = mw_answer_copy(next);
    if (printer->answer != NULL && printer->in_line)
        buf_append(&printer->out, "\n", 1);
    if (printer->answer != NULL)
        mw_client_close_stream(printer->remote->client, printer->stream);
    else if (printer->out.size >= PIPE_BUF)
        mw_client_pause_stream(printer->remote->client, printer->stream, true);
}

/* No more than a pipe that is ready takes without blocking. False, with errno set, on failure. */
static bool write_some(struct printer *printer)
{
    struct buf *out = &printer->out;

    if (out->size == 0) { /* so poll has woken us because the reader has gone */
        (void)raise(SIGPIPE);
        errno = EPIPE;
        return false;
    }

    const ssize_t size = write(STDOUT_FILENO, out->data, MIN(out->size, (size_t)PIPE_BUF));
    if (size < 0)
        return errno == EINTR || errno == EAGAIN;
    buf_consume(out, (size_t)size);
    if (out->size < PIPE_BUF)
        mw_client_pause_stream(printer->remote->client, printer->stream, false);
    return true;
}

/* Returns 0 once all is written, EINTR if a signal is pending, or why it cannot go on. */
static int print_items(struct printer *printer, int signal_fd)
{
    struct mw_client *client = printer->remote->client;

    while (printer->answer == NULL || printer->out.size > 0) {
        struct pollfd watched[] = {
            {.fd = mw_client_fd(client), .events = mw_client_events(client)},
            {.fd = STDOUT_FILENO, .events = printer->out.size > 0 ? POLLOUT : 0},
            {.fd = signal_fd, .events = POLLIN},
        };

        if (watched[0].fd < 0)
            return EMFILE;
        if (poll(watched, COUNT_OF(watched), mw_client_timeout(client)) < 0 && errno != EINTR)
            return errno;
        if (watched[2].revents != 0)
            return EINTR;
        if (watched[1].revents != 0 && !write_some(printer))
            return errno;
        mw_client_step(client);
        if (printer->out.failed)
            return ENOMEM;
    }
    return 0;
}

/* One that is ignored, as under nohup, stays so. */
static sigset_t fatal_signals(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM};
    struct sigaction action;
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals, numbers[i]);
    return signals;
}

static enum exit_status follow(struct printer *printer)
{
    const sigset_t signals = fatal_signals();
    sigset_t before;

    (void)pthread_sigmask(SIG_BLOCK, &signals, &before); /* it fails only for a wrong `how` */

    const int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    const int error = signal_fd >= 0 ? print_items(printer, signal_fd) : errno;
    if (signal_fd >= 0)
        close(signal_fd);
    if (error != 0) {
        mw_client_close_stream(printer->remote->client, printer->stream);
        remote_close(printer->remote);
    }
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error != 0 ? cli_fail(STATUS_FAILED, "cannot write the output: %s", strerror(error))
                      : remote_check(printer->remote, printer->answer);
}

enum exit_status call_stream(const struct invocation *invocation, struct remote *remote,
                             struct span params, struct span kwargs)
{
    const struct mw_client_call_options options = {
        .size = sizeof(options),
        .timeout_ms =
            cli_has(invocation, "timeout") ? (uint32_t)(remote->timeout_ns / MILLISECOND) : 0,
        .kwargs = kwargs.data,
        .kwargs_size = kwargs.size,
    };
    struct printer printer = {remote, .raw = cli_has(invocation, "raw"),
                              .on_terminal = isatty(STDOUT_FILENO)};
    const enum mw_code code =
        mw_client_stream(remote->client, invocation->operands[0], params.data, params.size,
                         &options, on_next, &printer, &printer.stream);

    if (code != MW_OK)
        printer.answer = answer_failure(code, false, "%s", mw_client_error());

    const enum exit_status status = follow(&printer);
    mw_answer_free(printer.answer);
    buf_release(&printer.out);
    return status;
}
