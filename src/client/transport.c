/* transport.c: what the kinds of transport share. Runs in libmwpool. */
#include "client/transport.h"

#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "wire/scan.h"

#define KEPT_CAPACITY MIB

struct transport *transport_open(const struct client_settings *settings,
                                 const struct endpoint_address *address)
{
    const struct transport_kind *kind =
        endpoint_is_zmq(&settings->endpoint) ? &zeromq_transport : &stream_transport;
    struct transport *transport = calloc(1, kind->size);

    if (transport == NULL)
        return NULL;
    *transport = (struct transport){.kind = kind, .watch = {{.fd = -1}, {.fd = -1}}};
    kind->open(transport, settings, address);
    return transport;
}

void transport_close(struct transport **transportp)
{
    struct transport *transport = *transportp;

    if (transport == NULL)
        return;
    *transportp = NULL;
    transport->kind->close(transport);
    buf_release(&transport->out);
    free(transport);
}

void transport_end(struct transport *transport, int error, const char *why)
{
    if (transport->ended)
        return;
    transport->ended = true;
    transport->error = error;
    text_copy(transport->why, sizeof transport->why, span_of(why));
}

void transport_end_errno(struct transport *transport, int error)
{
    char text[128];

    transport_end(transport, error, strerror_r(error, text, sizeof text));
}

void transport_end_unreadable(struct transport *transport, int result)
{
    transport_end(transport, EBADMSG,
                  result == SCAN_TOO_LARGE
                      ? "it sent a message larger than this client's max_message"
                      : "what it sent is not MessagePack-RPC");
}

void transport_trim(struct buf *buf)
{
    if (buf->size == 0 && buf->room > KEPT_CAPACITY)
        buf_release(buf);
}
