/* transport.c: what the kinds of transport share. Runs in libmwpool. */
#include "client/transport.h"

#include "base/text.h"
#include "wire/scan.h"

#define KEPT_CAPACITY MIB

void transport_end(struct transport *transport, const char *why)
{
    if (!transport->ended)
        text_copy(transport->why, sizeof transport->why, span_of(why));
    transport->ended = true;
}

void transport_end_errno(struct transport *transport, int error)
{
    char text[128];

    transport_end(transport, strerror_r(error, text, sizeof text));
}

void transport_end_unreadable(struct transport *transport, int result)
{
    transport_end(transport, result == SCAN_TOO_LARGE
                                 ? "it sent a message larger than this client's max_message"
                                 : "what it sent is not MessagePack-RPC");
}

void transport_trim(struct buf *buf)
{
    if (buf->size == 0 && buf->room > KEPT_CAPACITY)
        buf_release(buf);
}
