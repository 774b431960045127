/* zap.c: tell libzmq which CURVE clients may connect: those whose key their listener lists. The
 * exchange is the ZeroMQ Authentication Protocol. */
#include <errno.h>

#include "router/doors/zeromq.h"

enum {
    REQUESTS_PER_TURN = 64,
};

enum zap_frame {
    ZAP_VERSION,
    ZAP_REQUEST_ID,
    ZAP_DOMAIN,
    ZAP_ADDRESS,
    ZAP_ROUTING_ID,
    ZAP_MECHANISM,
    ZAP_KEY,
    ZAP_FRAME_COUNT,
};

struct zap_request {
    char bytes[ZAP_FRAME_COUNT][256];
    struct span frames[ZAP_FRAME_COUNT];
};

static bool receive_request(void *socket, struct zap_request *request)
{
    int more = 1;

    memset(request->frames, 0, sizeof(request->frames));
    for (size_t i = 0; more; i++) {
        size_t at = MIN(i, (size_t)ZAP_KEY);
        size_t option_size = sizeof(more);
        int size = zmq_recv(socket, request->bytes[at], sizeof(request->bytes[at]), ZMQ_DONTWAIT);

        if (size < 0 || zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &option_size) != 0)
            return false;
        request->frames[at] =
            (struct span){request->bytes[at], MIN((size_t)size, sizeof(request->bytes[at]))};
    }
    return true;
}

static bool lists_key(const struct listener *listener, struct span key)
{
    const struct span keys = listener->client_keys;

    for (size_t at = 0; key.size == CURVE_KEY_BYTES && at < keys.size; at += CURVE_KEY_BYTES)
        if (memcmp(keys.data + at, key.data, CURVE_KEY_BYTES) == 0)
            return true;
    return false;
}

static bool lets_in(const struct zeromq *zeromq, const struct span *frames)
{
    const struct port *port;

    SLIST_FOREACH (port, &zeromq->ports, entry) {
        if (!span_is(frames[ZAP_DOMAIN], port->zap_domain))
            continue;
        if (span_is(frames[ZAP_MECHANISM], "CURVE") && lists_key(&port->listener, frames[ZAP_KEY]))
            return true;
        log_warning("%s: refused a client at %.*s whose key is not among `clients`",
                    port->listener.spec.endpoint, (int)frames[ZAP_ADDRESS].size,
                    frames[ZAP_ADDRESS].data);
    }
    return false;
}

void zap_serve(struct zeromq *zeromq)
{
    struct zap_request request;

    for (int n = 0; n < REQUESTS_PER_TURN && receive_request(zeromq->zap.handle, &request); n++) {
        const char *status = lets_in(zeromq, request.frames) ? "200" : "400";
        const struct span reply[] = {
            span_of("1.0"),  request.frames[ZAP_REQUEST_ID],
            span_of(status), span_of(""),
            span_of(""),     span_of(""),
        };

        for (size_t i = 0; i < COUNT_OF(reply); i++) {
            int flags = ZMQ_DONTWAIT | (i + 1 < COUNT_OF(reply) ? ZMQ_SNDMORE : 0);

            if (zmq_send(zeromq->zap.handle, reply[i].data, reply[i].size, flags) < 0)
                log_error("cannot answer a CURVE handshake: %s", zmq_strerror(errno));
        }
    }
}
