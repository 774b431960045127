/* connection_http.c: a connection to a site. It sends site_app.py's requests, frames the replies
 * with llhttp, and does both a little at a time while its oldest request is a slow one. */
#include <errno.h>
#include <inttypes.h>
#include <llhttp.h>
#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "run.h"
#include "site_checker.h"
#include "sites.h"
#include "traffic.h"
#include "violations.h"

#define SLOW_STEP (10 * MILLISECOND)
#define READ_BYTES (64 * KIB) /* and all that the kernel may hold, so that the gateway has to */

enum {
    SLOW_WRITE_BYTES_MIN = 24,
    SLOW_WRITE_SHARE = 4,
};

struct http_client {
    struct connection *conn;
    ev_io io;
    ev_timer rest;
    int64_t opened_ns;
    struct buf output;
    llhttp_t parser;
    struct buf name; /* of the header that is arriving */
    struct site_reply reply;
    bool is_over; /* a reply has said that it is the last */
};

static void append_body(struct buf *out, const struct request *request)
{
    const struct request_spec *spec = &request->spec;
    const struct span padding = requests_padding(request);

    if (spec->is_chunked)
        buf_printf(out, "Transfer-Encoding: chunked\r\n");
    else if (spec->argument > 0)
        buf_printf(out, "Content-Length: %zu\r\n", padding.size * spec->argument);
    buf_printf(out, "\r\n");
    for (uint32_t i = 0; i < spec->argument && padding.size > 0; i++) {
        if (spec->is_chunked)
            buf_printf(out, "%zx\r\n", padding.size);
        buf_append(out, padding.data, padding.size);
        if (spec->is_chunked)
            buf_printf(out, "\r\n");
    }
    if (spec->is_chunked)
        buf_printf(out, "0\r\n\r\n");
}

static void http_send(struct connection *conn, struct request *request)
{
    const struct request_spec *spec = &request->spec;
    struct buf *out = &conn->http->output;

    buf_printf(out, "%s /%s/%" PRIu64 "/%" PRIu32 " HTTP/1.1\r\nHost: stress\r\n%s",
               spec->argument > 0 ? "POST" : "GET", strchr(spec->method->name, '.') + 1,
               request->serial, spec->plan.items, spec->is_last ? "Connection: close\r\n" : "");
    append_body(out, request);
    if (out->failed)
        run_abort(STATUS_USAGE, "there is no memory for a request");
}

static struct http_client *client_of(llhttp_t *parser)
{
    return CONTAINER_OF(parser, struct http_client, parser);
}

static struct request *oldest(const struct http_client *http)
{
    return TAILQ_FIRST(&http->conn->open);
}

static int on_begin(llhttp_t *parser)
{
    const struct http_client *http = client_of(parser);

    if (oldest(http) != NULL && !http->is_over)
        return 0;
    violations_add(VIOLATION_REPEATED, NULL, "a reply came that no request awaits");
    return -1;
}

static int on_name(llhttp_t *parser, const char *data, size_t size)
{
    buf_append(&client_of(parser)->name, data, size);
    return 0;
}

static int on_name_end(llhttp_t *parser)
{
    struct http_client *http = client_of(parser);

    http->reply.has_retry_after |= strcasecmp(buf_text(&http->name), "Retry-After") == 0;
    buf_clear(&http->name);
    return 0;
}

static int on_head_end(llhttp_t *parser)
{
    client_of(parser)->reply.status = parser->status_code;
    return 0;
}

/* There is no request if the runner has given up on it meanwhile. */
static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    struct http_client *http = client_of(parser);

    if (oldest(http) == NULL)
        return -1;
    site_checker_take_body(oldest(http), &http->reply, (struct span){data, size});
    requests_note_piece(oldest(http));
    return 0;
}

static int on_end(llhttp_t *parser)
{
    struct http_client *http = client_of(parser);

    if (oldest(http) == NULL)
        return -1;
    site_checker_take_end(oldest(http), &http->reply);
    http->reply = (struct site_reply){0};
    http->is_over = !llhttp_should_keep_alive(parser);
    if (oldest(http) != NULL)
        requests_note_progress(oldest(http));
    return 0;
}

static const llhttp_settings_t callbacks = {
    .on_message_begin = on_begin,
    .on_header_field = on_name,
    .on_header_field_complete = on_name_end,
    .on_headers_complete = on_head_end,
    .on_body = on_body,
    .on_message_complete = on_end,
};

static bool is_slow(const struct http_client *http)
{
    return oldest(http) != NULL && oldest(http)->spec.reader == READER_SLOW;
}

/* False once the connection has ended. */
static bool read_some(struct http_client *http)
{
    static char bytes[READ_BYTES];
    const ssize_t size = recv(http->io.fd, bytes, sizeof(bytes), 0);

    if (size <= 0)
        return size < 0 && errno == EAGAIN;
    if (llhttp_execute(&http->parser, bytes, (size_t)size) == HPE_OK)
        return !http->is_over;
    if (violations_count() == 0)
        violations_add(VIOLATION_WRONG, oldest(http), "the server sent what is no HTTP reply: %s",
                       llhttp_get_error_reason(&http->parser));
    return false;
}

/* If it fails, the next read says why, after whatever has come. */
static void write_some(struct http_client *http)
{
    struct buf *out = &http->output;
    const size_t step = MAX(out->size / SLOW_WRITE_SHARE, (size_t)SLOW_WRITE_BYTES_MIN);
    const ssize_t size = send(http->io.fd, out->data,
                              is_slow(http) ? MIN(step, out->size) : out->size, MSG_NOSIGNAL);

    if (size > 0)
        buf_consume(out, (size_t)size);
    else if (errno != EAGAIN)
        buf_clear(out);
}

static void watch(struct http_client *http, int events)
{
    if (events == (http->io.events & (EV_READ | EV_WRITE)))
        return;
    ev_io_stop(run.loop, &http->io);
    ev_io_modify(&http->io, events);
    if (events != 0)
        ev_io_start(run.loop, &http->io);
}

static void http_flush(struct connection *conn)
{
    struct http_client *http = conn->http;

    if (ev_is_active(&http->rest))
        return;
    if (http->output.size > 0 && !is_slow(http))
        write_some(http);
    watch(http, EV_READ | (http->output.size > 0 ? EV_WRITE : 0));
}

static void lose(struct http_client *http)
{
    if (oldest(http) != NULL && !http->is_over)
        site_checker_take_cut(oldest(http), &http->reply, http->opened_ns);
    while (oldest(http) != NULL)
        site_checker_take_unread(oldest(http));
    traffic_lose(http->conn);
}

static void on_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct http_client *http = CONTAINER_OF(watcher, struct http_client, io);

    run_read_clock();
    if ((events & EV_READ) != 0 && !read_some(http)) {
        lose(http);
    } else if (is_slow(http)) {
        if (http->output.size > 0)
            write_some(http);
        watch(http, 0);
        ev_timer_again(loop, &http->rest);
    } else {
        http_flush(http->conn);
    }
}

static void on_rested(struct ev_loop *loop, ev_timer *timer, int events UNUSED)
{
    ev_timer_stop(loop, timer);
    http_flush(CONTAINER_OF(timer, struct http_client, rest)->conn);
}

static bool http_open(struct connection *conn)
{
    const struct endpoint_address *address = &conn->target->address;
    int fd = socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const int64_t opened_ns = clock_now_ns();

    if (fd < 0 || !fd_set_option(fd, SOL_SOCKET, SO_RCVBUF, READ_BYTES))
        run_abort(STATUS_USAGE, "cannot hold %u connections: %s", run.options.connections,
                  strerror(errno));
    if (connect(fd, (const struct sockaddr *)&address->storage, address->size) < 0 &&
        errno != EINPROGRESS) {
        fd_close(&fd);
        return false;
    }

    struct http_client *http = conn->http = xcalloc(1, sizeof(*http));
    http->conn = conn;
    http->opened_ns = opened_ns;
    llhttp_init(&http->parser, HTTP_RESPONSE, &callbacks);
    ev_io_init(&http->io, on_ready, fd, 0);
    ev_timer_init(&http->rest, on_rested, 0, clock_seconds(SLOW_STEP));
    return true;
}

static void http_close(struct connection *conn)
{
    struct http_client *http = conn->http;

    conn->http = NULL;
    ev_io_stop(run.loop, &http->io);
    ev_timer_stop(run.loop, &http->rest);
    fd_close(&http->io.fd);
    buf_release(&http->output);
    buf_release(&http->name);
    free(http);
}

const struct connection_kind connection_http = {
    "http", http_open, http_send, NULL, http_flush, http_close,
};
