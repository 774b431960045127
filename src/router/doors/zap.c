/* zap.c: tell libzmq which CURVE clients may connect: those whose key their listener lists. The
 * exchange is the ZeroMQ Authentication Protocol. */
#include <errno.h>
#include <stdlib.h>

#include "router/doors/zeromq.h"

enum {
    REQUESTS_PER_TURN = 64,
    Z85_KEY_LENGTH = 40,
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

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, CURVE_KEY_BYTES);
}

void zap_sort_keys(struct listener *listener)
{
    const struct span keys = listener->client_keys;

    qsort((char *)keys.data, keys.size / CURVE_KEY_BYTES, CURVE_KEY_BYTES, compare_keys);
}

bool zap_lists_key(const struct listener *listener, const void *key)
{
    const struct span keys = listener->client_keys;

    return bsearch(key, keys.data, keys.size / CURVE_KEY_BYTES, CURVE_KEY_BYTES, compare_keys) !=
           NULL;
}

/* A peer's own metadata cannot replace the User-Id that zap_serve has given it. */
bool zap_key_of(const zmq_msg_t *frame, uint8_t key[CURVE_KEY_BYTES])
{
    const char *user = zmq_msg_gets(frame, "User-Id");

    return user != NULL && strlen(user) == Z85_KEY_LENGTH && zmq_z85_decode(key, user) != NULL;
}

static bool lets_in(const struct zeromq *zeromq, const struct span *frames)
{
    const struct port *port;

    SLIST_FOREACH (port, &zeromq->ports, entry) {
        if (!span_is(frames[ZAP_DOMAIN], port->zap_domain))
            continue;
        if (span_is(frames[ZAP_MECHANISM], "CURVE") && frames[ZAP_KEY].size == CURVE_KEY_BYTES &&
            zap_lists_key(&port->listener, frames[ZAP_KEY].data))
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
        char user[Z85_KEY_LENGTH + 1] = "";
        const bool welcome =
            lets_in(zeromq, request.frames) &&
            zmq_z85_encode(user, (const uint8_t *)request.bytes[ZAP_KEY], CURVE_KEY_BYTES) != NULL;
        const struct span reply[] = {
            span_of("1.0"),
            request.frames[ZAP_REQUEST_ID],
            span_of(welcome ? "200" : "400"),
            span_of(""),
            span_of(user),
            span_of(""),
        };

        for (size_t i = 0; i < COUNT_OF(reply); i++) {
            int flags = ZMQ_DONTWAIT | (i + 1 < COUNT_OF(reply) ? ZMQ_SNDMORE : 0);

            if (zmq_send(zeromq->zap.handle, reply[i].data, reply[i].size, flags) < 0)
                log_error("cannot answer a CURVE handshake: %s", zmq_strerror(errno));
        }
    }
}
