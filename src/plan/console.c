/* console.c: write the log and the live picture. Runs in `mwpool run`. Unlike a server's log, this
 * one drops nothing: it is the record of a deployment, and so it waits for its reader. */
#include "plan/console.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "plan/waiting.h"

#define ERASE_BELOW "\r\033[J"
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"
#define POLL_GAP_NS (100 * MILLISECOND)

static const char *const colors[] = {
    [LEVEL_DEBUG] = "\033[34m",
    [LEVEL_INFO] = "\033[32m",
    [LEVEL_WARNING] = "\033[33m",
    [LEVEL_ERROR] = "\033[31m",
};

static struct {
    int fd;
    enum log_level least;
    bool color;
    bool is_terminal;
    bool has_picture; /* the cursor then rests at its top */
    bool abandoned;
    bool is_asking;
    struct buf question; /* the prompt's last line, which the cursor is on */
} console = {STDERR_FILENO, LEVEL_INFO};

void console_open(enum log_level least, bool color)
{
    const char *terminal = getenv("TERM");

    console.fd = color ? STDOUT_FILENO : STDERR_FILENO;
    console.least = least;
    console.color = color;
    console.is_terminal = isatty(console.fd) && terminal != NULL && strcmp(terminal, "dumb") != 0;
}

/* After a signal, a reader that has stalled no longer holds up the exit. */
static void put(int fd, struct buf *out)
{
    while (out->size > 0 && !console.abandoned) {
        if (!fd_wait(fd, POLLOUT, clock_now_ns() + POLL_GAP_NS)) {
            console.abandoned = waiting_signal() != 0;
            continue;
        }

        ssize_t size = write(fd, out->data, MIN(out->size, (size_t)PIPE_BUF));
        if (size < 0 && errno != EINTR && errno != EAGAIN)
            break;
        buf_consume(out, (size_t)MAX(size, 0));
    }
    buf_release(out);
}

bool console_wants(enum log_level level)
{
    return level >= console.least;
}

/* Further lines are indented, so that none can pass for a line of the log. */
static void append_message(struct buf *out, struct span message)
{
    while (message.size > 0) {
        const size_t size = span_find(message, 0, '\n');

        text_escape_lines(out, (struct span){message.data, size});
        message = span_after(message, MIN(size + 1, message.size));
        if (message.size > 0)
            buf_printf(out, "\n%17s", "| ");
    }
}

void console_vsay(enum log_level level, const char *label, const char *format, va_list args)
{
    const time_t now = time(NULL);
    struct buf message = {0};
    struct buf out = {0};
    struct tm local = {0};

    if (!console_wants(level))
        return;
    buf_printf(&message, "%s", label);
    buf_vprintf(&message, format, args);
    localtime_r(&now, &local);
    buf_printf(&out, "%s%s%02d:%02d:%02d %-7s ", console.has_picture ? ERASE_BELOW : "",
               console.color ? colors[level] : "", local.tm_hour, local.tm_min, local.tm_sec,
               log_level_names[level]);
    append_message(&out, buf_span(&message));
    buf_printf(&out, "%s\n", console.color ? "\033[0m" : "");
    buf_append(&out, console.question.data, console.question.size);
    console.has_picture = console.is_asking;
    put(console.fd, &out);
    buf_release(&message);
}

void console_say(enum log_level level, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    console_vsay(level, "", format, args);
    va_end(args);
}

bool console_parse_level(const char *name, enum log_level *level)
{
    if (strcasecmp(name, "warn") == 0)
        name = "warning";
    else if (strcasecmp(name, "critical") == 0 || strcasecmp(name, "fatal") == 0)
        name = "error";
    for (size_t i = 0; log_level_names[i] != NULL; i++) {
        if (strcasecmp(name, log_level_names[i]) == 0) {
            *level = (enum log_level)i;
            return true;
        }
    }
    return false;
}

bool console_is_terminal(void)
{
    return console.is_terminal;
}

/* A job in the background draws nothing over the shell's prompt. */
unsigned console_rows(void)
{
    struct winsize size;

    if (!console.is_terminal || ioctl(console.fd, TIOCGWINSZ, &size) != 0)
        return 0;

    pid_t foreground = tcgetpgrp(console.fd);
    if (foreground >= 0 && foreground != getpgrp())
        return 0;
    return (size.ws_row > 0 ? size.ws_row : 24U) / 2;
}

void console_draw(struct span lines)
{
    struct buf out = {0};
    size_t rows = 0;

    if (console.is_asking || (lines.size == 0 && !console.has_picture))
        return;
    for (size_t i = 0; i < lines.size; i++)
        rows += lines.data[i] == '\n';
    buf_printf(&out, ERASE_BELOW);
    if (rows > 0)
        buf_printf(&out, WRAP_OFF "%.*s" WRAP_ON "\033[%zuA", (int)lines.size, lines.data, rows);
    console.has_picture = rows > 0;
    put(console.fd, &out);
}

void console_ask(const char *label, const char *prompt)
{
    struct buf out = {0};

    if (!console.is_terminal) {
        text_escape_lines(&out, span_of(prompt));
        put(STDOUT_FILENO, &out);
        return;
    }
    console_draw((struct span){0});
    text_escape(&out, span_of(label));
    text_escape_lines(&out, span_of(prompt));

    const char *text = buf_text(&out);
    const char *newline = strrchr(text, '\n');
    buf_printf(&console.question, "%s", newline != NULL ? newline + 1 : text);
    console.is_asking = console.has_picture = true;
    put(console.fd, &out);
}

/* `has_picture` stays, for an answer that was typed ahead has left the cursor after the prompt. */
void console_end_question(bool was_echoed)
{
    struct buf out = {0};

    if (console.is_asking && !was_echoed)
        buf_printf(&out, "\n");
    console.is_asking = false;
    buf_release(&console.question);
    put(console.fd, &out);
}
