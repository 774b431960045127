/* site.c: take each of a site's requests through its steps. Runs in the gateway. upload.c reads the
 * body, describe.c and call.c take the request to a worker, and reply.c and backlog.c bring back
 * what it says. */
#include "services/gateway/site/site.h"

#include <errno.h>
#include <mwpool/worker.h>

#include "services/gateway/site/access_log.h"
#include "services/gateway/site/call.h"
#include "services/gateway/site/reply.h"
#include "services/gateway/site/spool_folder.h"
#include "services/gateway/websocket_handshake.h"

/* Unless `status` is 0. */
static bool refuse(struct site_request *request, unsigned status)
{
    if (status == HTTP_STATUS_SERVICE_UNAVAILABLE)
        reply_unavailable(request, MW_OVERLOADED, false);
    else if (status != 0)
        reply_give_up(request, status);
    return status != 0;
}

/* A star is the server as a whole, for which an application has no path. A proxy may read a target
 * with a fragment otherwise than the application does. */
static unsigned check_target(const struct http *http)
{
    const struct head *head = &http->head;

    if (head->path[0] == '*')
        return http->method == HTTP_OPTIONS ? HTTP_STATUS_OK : HTTP_STATUS_BAD_REQUEST;
    if (strchr(head->path, '#') != NULL || strchr(head->query, '#') != NULL)
        return HTTP_STATUS_BAD_REQUEST;
    return 0;
}

/* Frames may follow a handshake unasked, and must never be read as the next request. */
static bool refuse_handshake(struct site_request *request)
{
    const char *why;

    if (!websocket_is_asked(&request->http))
        return false;
    request->http.keeps_alive = false;

    const unsigned status = websocket_check_handshake(&request->http, &why);
    if (status == 0)
        return refuse(request, clients_have_lasting_room() ? 0 : HTTP_STATUS_SERVICE_UNAVAILABLE);
    reply_refuse(request, status, why);
    return true;
}

static void on_head(struct http *http)
{
    struct site_request *request = site_request_of(http);

    request_begin(request);
    if (!refuse(request, check_target(http)) && !refuse_handshake(request) &&
        !refuse(request, upload_check(http, &request->caller)))
        client_hold(&http->client, http->head.text.size);
}

static void on_body(struct http *http, struct span piece)
{
    struct site_request *request = site_request_of(http);

    if (!refuse(request, upload_add(&request->upload, http, &request->caller, piece)))
        client_hold(&http->client, http->head.text.size + request->upload.bytes.size);
}

static void on_end(struct http *http)
{
    struct site_request *request = site_request_of(http);

    if (!refuse(request, upload_end(&request->upload, &request->caller)))
        call_start(request);
}

static void on_turn(struct http *http)
{
    reply_continue(site_request_of(http));
}

/* All of the body has come, and the application still goes on. */
static void on_alarm(struct http *http)
{
    reply_give_up(site_request_of(http), HTTP_STATUS_INTERNAL_SERVER_ERROR);
}

static void on_hang_up(struct http *http)
{
    if (!http_is_still_read(http))
        reply_abandon(site_request_of(http));
}

static void on_unreadable(struct http *http, unsigned status, const char *why)
{
    struct site_request *request = site_request_of(http);

    request_begin(request);
    mw_log(NULL, MW_LOG_DEBUG, "cannot read an HTTP request from %s: %s",
           address_text(&request->from.client).text, why);
    reply_give_up(request, status);
}

static void on_release(struct http *http)
{
    request_finish(site_request_of(http));
    call_release(site_request_of(http));
}

const struct http_handler site_handler = {
    .size = sizeof(struct site_request),
    .files = 1, /* its body's or its reply's */
    .head = on_head,
    .body = on_body,
    .end = on_end,
    .turn = on_turn,
    .alarm = on_alarm,
    .hang_up = on_hang_up,
    .unreadable = on_unreadable,
    .release = on_release,
};

bool site_check(void)
{
    if (access_log_can_be_opened())
        return true;
    mw_boot_error("cannot open the access log %s: %s", settings.site.access_log, strerror(errno));
    return false;
}

void site_open(struct ev_loop *loop)
{
    spool_folder_open(loop);
    access_log_open(loop);
}

void site_reload(void)
{
    access_log_reopen();
}

void site_close(void)
{
    access_log_close();
    spool_folder_close();
}
