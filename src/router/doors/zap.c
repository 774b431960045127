/* zap.c: answer libzmq's question about each handshake, by the ZeroMQ Authentication Protocol.
 *
 * A CURVE client is let in if its listener lists its key. The reply also gives the connection two
 * properties. The number of its handshake comes with each of its messages. Its routing id replaces
 * the one that the peer chose: libzmq would let a second peer with the same id take the first one's
 * answers. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "router/doors/zeromq.h"

#define HANDSHAKE_PROPERTY "X-Handshake"

/* Of two routing ids, libzmq keeps the later. Without CURVE the peer's own is still a round trip
 * away when we are asked, so a reply waits for two, and for a moment more. */
#define WAIT_NS MILLISECOND
#define WAIT_MAX_NS SECOND

enum {
    REQUESTS_PER_TURN = 64,
    Z85_KEY_LENGTH = 40,
};

enum zap_frame {
    ZAP_SENDER,
    ZAP_DELIMITER,
    ZAP_VERSION,
    ZAP_REQUEST_ID,
    ZAP_DOMAIN,
    ZAP_ADDRESS,
    ZAP_ROUTING_ID,
    ZAP_MECHANISM,
    ZAP_KEY,
    ZAP_FRAME_COUNT,
};

struct routing_id {
    uint64_t secret;
    uint64_t handshake;
};

struct zap_request {
    struct zeromq *zeromq;
    zmq_msg_t frames[ZAP_FRAME_COUNT];
    uint64_t handshake; /* 0 if it is refused */
    struct timer timer;
    LIST_ENTRY(zap_request) entry;
};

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

/* Nor can it replace this. It is in the routing id too, if that is ours, and quicker to read. */
uint64_t zap_handshake_of(const struct zeromq *zeromq, struct span id, const zmq_msg_t *frame)
{
    struct routing_id ours;

    if (id.size == sizeof(ours)) {
        memcpy(&ours, id.data, sizeof(ours));
        if (ours.secret == zeromq->secret)
            return ours.handshake;
    }
    const char *text = zmq_msg_gets(frame, HANDSHAKE_PROPERTY);
    return text != NULL ? strtoull(text, NULL, 10) : 0;
}

static struct span frame_of(struct zap_request *request, enum zap_frame frame)
{
    return span_of_frame(&request->frames[frame]);
}

static void release_request(struct zap_request *request)
{
    LIST_REMOVE(request, entry);
    timer_stop(&request->zeromq->core->timers, &request->timer);
    for (size_t i = 0; i < ZAP_FRAME_COUNT; i++)
        (void)zmq_msg_close(&request->frames[i]);
    free(request);
}

static void pack_property(struct buf *out, const char *name, struct span value)
{
    const uint8_t name_size = (uint8_t)strlen(name);
    const uint32_t value_size = htobe32((uint32_t)value.size);

    buf_append(out, &name_size, sizeof(name_size));
    buf_append(out, name, name_size);
    buf_append(out, &value_size, sizeof(value_size));
    buf_append(out, value.data, value.size);
}

static void pack_properties(struct buf *out, const struct zap_request *request)
{
    const struct routing_id id = {request->zeromq->secret, request->handshake};
    char handshake[24];

    (void)snprintf(handshake, sizeof(handshake), "%" PRIu64, request->handshake);
    pack_property(out, HANDSHAKE_PROPERTY, span_of(handshake));
    pack_property(out, "Identity", SPAN_OF(id));
}

static void reply(UNUSED struct core *core, struct timer *timer)
{
    struct zap_request *request = CONTAINER_OF(timer, struct zap_request, timer);
    const struct span key = frame_of(request, ZAP_KEY);
    char user[Z85_KEY_LENGTH + 1] = "";
    struct buf properties = {0};

    if (key.size == CURVE_KEY_BYTES)
        (void)zmq_z85_encode(user, (const uint8_t *)key.data, key.size); /* fails only for a size */
    pack_properties(&properties, request);
    const struct span frames[] = {
        frame_of(request, ZAP_SENDER),
        span_of(""),
        span_of("1.0"),
        frame_of(request, ZAP_REQUEST_ID),
        span_of(request->handshake != 0 && !properties.failed ? "200" : "400"),
        span_of(""),
        span_of(user),
        buf_span(&properties),
    };
    for (size_t i = 0; i < COUNT_OF(frames); i++)
        if (!zsocket_send(&request->zeromq->zap, frames[i],
                          i + 1 < COUNT_OF(frames) ? ZMQ_SNDMORE : 0))
            log_error("cannot answer a ZeroMQ handshake: %s", zmq_strerror(errno));
    buf_release(&properties);
    release_request(request);
}

static struct zap_request *receive_request(struct zeromq *zeromq)
{
    struct zap_request *request = xcalloc(1, sizeof(*request));

    request->zeromq = zeromq;
    request->timer.fire = reply;
    LIST_INSERT_HEAD(&zeromq->handshakes, request, entry);
    for (size_t i = 0; i < ZAP_FRAME_COUNT; i++)
        (void)zmq_msg_init(&request->frames[i]); /* documented never to fail */
    for (size_t i = 0; zsocket_receive(&zeromq->zap, &request->frames[i]);
         i = MIN(i + 1, (size_t)ZAP_KEY))
        if (!zmq_msg_more(&request->frames[i]))
            return request;
    release_request(request);
    return NULL;
}

static struct port *port_of(struct zap_request *request)
{
    struct port *port;

    SLIST_FOREACH (port, &request->zeromq->ports, entry)
        if (span_is(frame_of(request, ZAP_DOMAIN), port->zap_domain))
            return port;
    return NULL;
}

static bool lets_in(const struct port *port, struct zap_request *request)
{
    const struct span address = frame_of(request, ZAP_ADDRESS);
    const struct span key = frame_of(request, ZAP_KEY);

    /* It was reset at once. libzmq then leaves its descriptor out, and the peer could name any. */
    if (address.size == 0)
        return false;
    if (!port->curve || (span_is(frame_of(request, ZAP_MECHANISM), "CURVE") &&
                         key.size == CURVE_KEY_BYTES && zap_lists_key(&port->listener, key.data)))
        return true;
    log_warning("%s: refused a client at %.*s whose key is not among `clients`",
                port->listener.spec.endpoint, (int)address.size, address.data);
    return false;
}

static void decide(struct zap_request *request)
{
    struct core *core = request->zeromq->core;
    struct port *port = port_of(request);
    int64_t wait_ns = WAIT_NS;

    if (port != NULL && lets_in(port, request)) {
        port_read_monitor(port); /* so that its connection began before its handshake */
        request->handshake = ++request->zeromq->serial;
        wait_ns += port->curve ? 0 : 2 * port->round_trip_ns;
    }
    timer_set(&core->timers, &request->timer, clock_now_ns() + MIN(wait_ns, WAIT_MAX_NS));
}

void zap_serve(struct zeromq *zeromq)
{
    struct zap_request *request;

    for (int n = 0; n < REQUESTS_PER_TURN && (request = receive_request(zeromq)) != NULL; n++)
        decide(request);
}

void zap_release(struct zeromq *zeromq)
{
    struct zap_request *next;

    for (struct zap_request *each = LIST_FIRST(&zeromq->handshakes); each != NULL; each = next) {
        next = LIST_NEXT(each, entry);
        release_request(each);
    }
}
