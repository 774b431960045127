/* zeromq_input.c: take the messages that libzmq has received. */
#include "router/doors/zeromq.h"

enum {
    MESSAGES_PER_TURN = 32, /* few enough that workers start on a burst while the rest is read */
    ENVELOPE_MAX = 4096,
    FRAMES_MAX = 2 * ENVELOPE_MAX, /* past which a message is not even worth an answer */
    FRAME_EFFORT = 100,
};

static bool add_to_envelope(struct buf *envelope, struct span frame)
{
    const uint8_t size = (uint8_t)frame.size;

    if (frame.size > UINT8_MAX || envelope->size + frame.size >= ENVELOPE_MAX)
        return false;
    buf_append(envelope, &size, sizeof(size));
    buf_append(envelope, frame.data, frame.size);
    return !envelope->failed;
}

/* Goes on from the frame after the routing id to the last, or to FRAMES_MAX. False if those before
 * it are too many or too long to send back. */
static bool receive_rest(struct peer *peer, zmq_msg_t *frame)
{
    struct port *port = peer->port;
    bool fits = true;

    buf_clear(&port->zeromq->envelope);
    meter_catch_up(&peer->input, port->drains);
    for (int count = 0;; count++) {
        meter_take(&peer->input, zmq_msg_size(frame), port->curve);
        if (!zmq_msg_more(frame) || count == FRAMES_MAX)
            return fits;
        fits = fits && add_to_envelope(&port->zeromq->envelope, span_of_frame(frame));
        peer->connection.core->effort += FRAME_EFFORT;
        if (!zsocket_receive(&port->socket, frame)) /* cannot be: a message arrives whole */
            return false;
    }
}

static void take_message(struct peer *peer, struct span body, bool fits)
{
    const struct port *port = peer->port;
    const struct arrival arrival = {&peer->connection, &port->listener,
                                    fits ? buf_span(&port->zeromq->envelope) : NO_SPAN, body};

    if (port->curve && !zap_lists_key(&port->listener, peer->key))
        rpc_refuse(&arrival, MW_DENIED, KEY_REFUSAL);
    else if (!fits)
        rpc_refuse(&arrival, MW_TOO_LARGE,
                   "the frames before the message are too many or too long");
    /* libzmq cannot pause one peer. A refusal is quick, so with those the router catches up. */
    else if (meter_waiting(&peer->input) > budget_bytes(port->zeromq) / 2)
        rpc_refuse(&arrival, MW_OVERLOADED, "this peer sends faster than the router can read");
    else
        rpc_take_framed(&arrival);
}

static bool receive_one(struct port *port, zmq_msg_t *id, zmq_msg_t *frame)
{
    struct core *core = port->zeromq->core;

    if (!zsocket_receive(&port->socket, id) || !zsocket_receive(&port->socket, frame))
        return false;
    /* It may have been sent after this turn began, and its deadlines must not count from before. */
    core->now_ns = clock_now_ns();

    struct peer *peer = peer_of_frame(port, frame, span_of_frame(id));
    const bool fits = peer != NULL && receive_rest(peer, frame);

    port->skipping = zmq_msg_more(frame);
    if (port->skipping && peer != NULL && !peer->cut_off) {
        log_warning("%s: cutting off a peer that has sent a message of over %d frames",
                    peer->connection.origin, FRAMES_MAX);
        peer_cut_off(peer);
    }
    if (peer == NULL || peer->cut_off)
        core->discarded++;
    else
        take_message(peer, span_of_frame(frame), fits);
    return true;
}

/* There may be millions, so the other doors have their turns meanwhile. */
static void skip_frames(struct port *port, zmq_msg_t *frame)
{
    for (int i = 0; i < FRAMES_MAX && port->skipping; i++) {
        port->skipping = zsocket_receive(&port->socket, frame) && zmq_msg_more(frame);
        port->zeromq->core->effort += FRAME_EFFORT;
    }
}

void port_receive(struct port *port)
{
    const struct core *core = port->zeromq->core;
    const uint64_t effort = core->effort;
    zmq_msg_t id, frame;

    (void)zmq_msg_init(&id); /* documented never to fail */
    (void)zmq_msg_init(&frame);
    for (int i = 0; i < MESSAGES_PER_TURN && !core_wants_a_break(core, effort); i++) {
        if (port->skipping)
            skip_frames(port, &frame);
        else if (!receive_one(port, &id, &frame))
            break;
    }
    (void)zmq_msg_close(&id);
    (void)zmq_msg_close(&frame);
}
