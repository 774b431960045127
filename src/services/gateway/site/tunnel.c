/* tunnel.c: pass a WebSocket's messages to its call and back, each way no faster than they are
 * taken. Runs in the gateway. It finishes the request once the WebSocket has closed. */
#include "services/gateway/site/tunnel.h"

#include <mwpool/worker.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "services/gateway/settings.h"
#include "services/gateway/websocket.h"
#include "services/gateway/websocket_handshake.h"
#include "wire/ack.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/web.h"
#include "worker/door.h"

struct tunnel {
    struct websocket socket;
    struct site_request *request;
    struct buf costs; /* a uint32_t for each item that the application has yet to take */
    size_t untaken_bytes;
    uint64_t taken;
};

static struct tunnel *tunnel_of(struct websocket *socket)
{
    return CONTAINER_OF(socket, struct tunnel, socket);
}

/* ---- To the application ---- */

/* What the item costs; 0 if it was not sent. */
static uint32_t send_piece(const struct tunnel *tunnel, const struct web_piece *piece)
{
    const struct site_request *request = tunnel->request;
    const struct mw_sender sender = {request->http.client.caller, .composed = true};
    struct buf params = {0};

    pack_array(&params, 2);
    pack_uint(&params, 0); /* the call's msgid */

    const size_t head_size = params.size;
    web_pack_piece(&params, piece);

    const struct message item = {MESSAGE_NOTIFICATION, .method = span_of(STREAM_ITEM),
                                 .params = buf_span(&params)};
    const bool is_sent = request->is_calling && !params.failed &&
                         mw_connection_send(request->connection, &sender, &item) == MW_OK;
    const size_t cost = is_sent ? item_cost(params.size - head_size) : 0;
    buf_release(&params);
    return (uint32_t)cost;
}

/* If it cannot be sent, the end of the call tells the application that its client has gone. */
static void on_end(struct websocket *socket, unsigned code, struct span reason)
{
    (void)send_piece(tunnel_of(socket), &(struct web_piece){WEB_PIECE_CLOSE, code, reason});
}

/* For a cause of the gateway's own, which neither side knows yet. */
static void close_both_sides(struct tunnel *tunnel, unsigned code)
{
    if (tunnel->socket.state != WEBSOCKET_OPEN)
        return;
    websocket_close(&tunnel->socket, code, span_of(""));
    on_end(&tunnel->socket, code, span_of(""));
}

static void on_message(struct websocket *socket, bool is_text, struct span bytes)
{
    struct tunnel *tunnel = tunnel_of(socket);
    const struct web_piece piece = {is_text ? WEB_PIECE_TEXT : WEB_PIECE_BYTES, .body = bytes};
    const uint32_t cost = send_piece(tunnel, &piece);

    buf_append(&tunnel->costs, &cost, sizeof(cost));
    tunnel->untaken_bytes += cost;
    socket->is_paused = tunnel->untaken_bytes >= ACK_WINDOW_BYTES;
    if (cost == 0 || tunnel->costs.failed)
        close_both_sides(tunnel, WEBSOCKET_TRY_LATER);
}

void tunnel_take_ack(struct tunnel *tunnel, const struct message *notification)
{
    struct span params = notification->params;
    uint64_t msgid, taken;
    uint32_t count, cost;

    if (!span_is(notification->method, STREAM_ACK) || !read_array(&params, &count) ||
        !read_uint(&params, &msgid) || !read_uint(&params, &taken))
        return;
    for (; tunnel->taken < taken && tunnel->costs.size > 0; tunnel->taken++) {
        memcpy(&cost, tunnel->costs.data, sizeof(cost));
        buf_consume(&tunnel->costs, sizeof(cost));
        tunnel->untaken_bytes -= cost;
    }
    if (tunnel->costs.size == 0)
        buf_release(&tunnel->costs);
    if (tunnel->socket.is_paused && tunnel->untaken_bytes < ACK_WINDOW_BYTES) {
        tunnel->socket.is_paused = false;
        client_wake(tunnel->socket.client);
    }
}

/* ---- From the application ---- */

/* The router holds the application back while this is a lot. */
static void report_unsent(const struct tunnel *tunnel)
{
    const struct site_request *request = tunnel->request;

    if (request->is_calling)
        mw_connection_set_unsent(request->connection, output_size(&request->http.client.output));
}

void tunnel_take_piece(struct tunnel *tunnel, struct span encoded, bool is_last)
{
    struct websocket *socket = &tunnel->socket;
    struct web_piece piece;

    if (socket->state != WEBSOCKET_OPEN)
        return;
    if (!web_read_piece(encoded, &piece) || piece.kind == WEB_PIECE_HEAD ||
        (piece.kind == WEB_PIECE_TEXT && !text_is_utf8(piece.body))) {
        mw_log(NULL, MW_LOG_ERROR,
               "the application's message on the WebSocket %s is malformed; it is closed with 1011",
               request_title(tunnel->request).data);
        close_both_sides(tunnel, WEBSOCKET_SERVER_ERROR);
    } else if (piece.kind == WEB_PIECE_CLOSE) {
        websocket_close(socket, piece.number, piece.reason);
    } else if (piece.kind != WEB_PIECE_NONE) {
        websocket_send(socket, piece.kind == WEB_PIECE_TEXT, piece.body);
        tunnel->request->reply.size += piece.body.size;
        report_unsent(tunnel);
    }
    if (is_last)
        websocket_close(socket, WEBSOCKET_NORMAL, span_of(""));
}

void tunnel_fail(struct tunnel *tunnel, enum mw_code code)
{
    websocket_close(&tunnel->socket,
                    code == MW_UNAVAILABLE  ? WEBSOCKET_RESTART
                    : code == MW_OVERLOADED ? WEBSOCKET_TRY_LATER
                                            : WEBSOCKET_SERVER_ERROR,
                    span_of(""));
}

/* ---- Turns ---- */

static void on_receive(struct http *http, struct span *input)
{
    struct tunnel *tunnel = site_request_of(http)->tunnel;

    if (http_is_draining())
        close_both_sides(tunnel, WEBSOCKET_RESTART);
    websocket_receive(&tunnel->socket, input);
}

static bool on_sent(struct http *http)
{
    struct site_request *request = site_request_of(http);
    struct tunnel *tunnel = request->tunnel;

    http->client.wake_ns = websocket_tend(&tunnel->socket);
    if (tunnel->socket.state == WEBSOCKET_CLOSED) {
        http_end_tunnel(http);
        request_finish(request);
        return true;
    }
    report_unsent(tunnel);
    client_hold(&http->client,
                http->head.text.size + websocket_held(&tunnel->socket) + tunnel->costs.size);
    return true;
}

void tunnel_open(struct site_request *request, struct span lines, bool is_last)
{
    static const struct websocket_ops ops = {on_message, on_end};
    static const struct http_tunnel turns = {on_receive, on_sent};

    request->tunnel = xcalloc(1, sizeof(*request->tunnel));
    request->tunnel->request = request;
    request->reply.status = WEB_ACCEPTED;
    websocket_add_acceptance(&request->http);
    http_switch(&request->http, lines, &turns);
    websocket_open(&request->tunnel->socket, &request->http.client, &ops,
                   settings.site.max_websocket_message);
    if (is_last)
        websocket_close(&request->tunnel->socket, WEBSOCKET_NORMAL, span_of(""));
}

void tunnel_destroy(struct tunnel **tunnelp)
{
    struct tunnel *tunnel = *tunnelp;

    if (tunnel == NULL)
        return;
    *tunnelp = NULL;
    websocket_release(&tunnel->socket);
    buf_release(&tunnel->costs);
    free(tunnel);
}

void tunnels_drain(void)
{
    for (struct http *each = http_next(NULL); each != NULL; each = http_next(each))
        if (each->request == REQUEST_SWITCHED)
            client_wake(&each->client);
}
