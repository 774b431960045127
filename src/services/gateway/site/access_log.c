/* access_log.c: write a line for each of a site's requests. Runs in the gateway. Owns the log's
 * descriptor, and the lines that wait for it. */
#include "services/gateway/site/access_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <mwpool/worker.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log_sink.h"
#include "services/gateway/settings.h"
#include "wire/base64.h"

#define GATHER_NS (20 * MILLISECOND)
#define WAITING_BYTES_MAX (4 * MIB)
#define FIELD_BYTES_MAX (8 * KIB) /* of a client's text */

enum {
    STATUS_CLIENT_LEFT = 499,
};

static struct ev_loop *main_loop;
static ev_timer flusher;
static struct log_sink sink = {.fd = -1};
static int file = -1; /* unless it is standard output */
static struct buf waiting;
static uint64_t dropped;

/* ---- The file ---- */

static bool names_file(void)
{
    return settings.site.access_log != NULL && strcmp(settings.site.access_log, "-") != 0;
}

static int open_file(void)
{
    return open(settings.site.access_log,
                O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                S_IRUSR | S_IWUSR | S_IRGRP);
}

bool access_log_can_be_opened(void)
{
    if (!names_file())
        return true;

    int fd = open_file();
    const bool is_open = fd >= 0;
    fd_close(&fd);
    return is_open;
}

static void drop_sink(void)
{
    log_sink_release(&sink);
    fd_close(&file);
    sink = (struct log_sink){.fd = -1};
}

static bool has_current_file(void)
{
    struct stat named, own;

    return file >= 0 && stat(settings.site.access_log, &named) == 0 && fstat(file, &own) == 0 &&
           named.st_dev == own.st_dev && named.st_ino == own.st_ino;
}

/* So that rotation needs no signal. Until a new file can be had, the old one serves. */
static void follow_file(void)
{
    if (!names_file() || has_current_file())
        return;

    const int fd = open_file();
    if (fd < 0) {
        mw_log(NULL, MW_LOG_ERROR, "cannot open the access log %s: %s", settings.site.access_log,
               strerror(errno));
        return;
    }
    drop_sink();
    file = fd;
    sink = log_sink_open(file);
}

static void write_waiting(void)
{
    while (waiting.size > 0 && sink.fd >= 0) {
        const ssize_t size = log_sink_write(sink, buf_span(&waiting));

        if (size < 0 && errno != EAGAIN) {
            mw_log(NULL, MW_LOG_ERROR, "cannot write the access log, so its lines are dropped: %s",
                   strerror(errno));
            buf_clear(&waiting);
        }
        if (size <= 0)
            return;
        buf_consume(&waiting, (size_t)size);
    }
}

static void report_dropped(void)
{
    if (dropped > 0)
        mw_log(NULL, MW_LOG_WARNING,
               "dropped %" PRIu64 " lines of the access log, which was not read fast enough",
               dropped);
    dropped = 0;
}

static void on_flush(struct ev_loop *loop, ev_timer *watcher, int events UNUSED)
{
    follow_file();
    write_waiting();
    if (waiting.size > 0)
        return;
    report_dropped();
    buf_release(&waiting);
    ev_timer_stop(loop, watcher);
}

void access_log_reopen(void)
{
    write_waiting();
    if (names_file()) {
        follow_file();
        return;
    }
    drop_sink();
    if (settings.site.access_log != NULL)
        sink = log_sink_open(STDOUT_FILENO);
    else
        buf_release(&waiting);
}

void access_log_open(struct ev_loop *loop)
{
    main_loop = loop;
    ev_timer_init(&flusher, on_flush, 0, clock_seconds(GATHER_NS));
    tzset();
    access_log_reopen();
}

void access_log_close(void)
{
    on_flush(main_loop, &flusher, 0);
    for (size_t i = 0; i < waiting.size; i++)
        dropped += waiting.data[i] == '\n';
    report_dropped();
    ev_timer_stop(main_loop, &flusher);
    buf_release(&waiting);
    drop_sink();
}

/* ---- Lines ---- */

static void put(struct buf *line, const char *text)
{
    buf_append(line, text, strlen(text));
}

/* A field that has no quotes around it ends at a space, and the next starts with a bracket. */
static void put_escaped(struct buf *line, struct span text, bool is_quoted)
{
    for (size_t i = 0; i < MIN(text.size, FIELD_BYTES_MAX); i++) {
        const unsigned char letter = (unsigned char)text.data[i];
        const char *digits = "0123456789abcdef";

        if (letter == '"' || letter == '\\')
            buf_append(line, (char[]){'\\', (char)letter}, 2);
        else if (letter < ' ' || letter > '~' || (!is_quoted && (letter == ' ' || letter == '[')))
            buf_append(line, (char[]){'\\', 'x', digits[letter >> 4], digits[letter & 0xf]}, 4);
        else
            buf_append(line, &letter, 1);
    }
}

static void put_header(struct buf *line, const char *value)
{
    put(line, " \"");
    put_escaped(line, span_of(value != NULL ? value : "-"), true);
    put(line, "\"");
}

/* Without a colon, what was sent may be a secret. */
static void put_user(struct buf *line, const char *authorization)
{
    const size_t skipped = strlen("Basic ");
    struct buf pair = {0};
    struct span user = {0};

    if (authorization != NULL && strncasecmp(authorization, "Basic ", skipped) == 0 &&
        base64_decode(&pair, span_of(authorization + skipped)))
        user = (struct span){pair.data, span_find(buf_span(&pair), 0, ':')};
    put_escaped(line, user.size > 0 && user.size < pair.size ? user : span_of("-"), false);
    buf_release(&pair);
}

static const char *date_now(void)
{
    static char text[sizeof(" [01/Jan/1970:00:00:00 +0000] ")];
    static time_t written;
    const time_t now = time(NULL);
    struct tm parts;

    if (now != written && localtime_r(&now, &parts) != NULL &&
        strftime(text, sizeof(text), " [%d/%b/%Y:%H:%M:%S %z] ", &parts) > 0)
        written = now;
    return text;
}

/* Of a head that could not be read, as much as is known. */
static void put_request(struct buf *line, const struct http *http)
{
    const struct head *head = &http->head;
    const struct span text = buf_span(&head->text);

    if (text.size == 0) {
        put(line, "-");
        return;
    }
    put(line, llhttp_method_name(http->method));
    put(line, " ");
    if (head->path == NULL) {
        put_escaped(line, (struct span){text.data, span_find(text, 0, '\0')}, true);
        return;
    }
    put_escaped(line, span_of(head->path), true);
    put(line, head->query[0] != '\0' ? "?" : "");
    put_escaped(line, span_of(head->query), true);
    put(line, http->is_version_1_1 ? " HTTP/1.1" : " HTTP/1.0");
}

static void put_line(struct buf *line, const struct http *http, const struct address *client,
                     unsigned status, uint64_t size)
{
    char outcome[sizeof("\" 4294967295 18446744073709551615")];

    put(line, client->is_unix ? "-" : address_text(client).text);
    put(line, " - ");
    put_user(line, http->head.headers[HEADER_AUTHORIZATION]);
    put(line, date_now());
    put(line, "\"");
    put_request(line, http);
    (void)snprintf(outcome, sizeof(outcome), "\" %u %" PRIu64, status, size);
    put(line, outcome);
    put_header(line, http->head.headers[HEADER_REFERER]);
    put_header(line, http->head.headers[HEADER_USER_AGENT]);
    put(line, "\n");
}

void access_log_add(const struct http *http, const struct address *client, unsigned status,
                    uint64_t size)
{
    const size_t before = waiting.size;

    if (settings.site.access_log == NULL)
        return;
    put_line(&waiting, http, client, status != 0 ? status : STATUS_CLIENT_LEFT, size);
    if (waiting.failed || waiting.size > WAITING_BYTES_MAX) {
        buf_truncate(&waiting, before);
        waiting.failed = false;
        if (dropped++ == 0)
            mw_log(NULL, MW_LOG_WARNING, "the access log is not read; its lines are being dropped");
    }
    if (!ev_is_active(&flusher))
        ev_timer_again(main_loop, &flusher);
}
