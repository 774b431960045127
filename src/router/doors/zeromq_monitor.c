/* zeromq_monitor.c: follow the connections that libzmq accepts and closes.
 *
 * A report names a descriptor that libzmq's thread may have closed since, and that may by now be
 * anything else. So the descriptor is copied, and the reports are read again before the copy is
 * used: libzmq reports an end before it closes, so a connection with no end by then was still
 * there to be copied. */
#include <fcntl.h>
#include <unistd.h>

#include "router/doors/zeromq.h"

/* A report is two frames: the event's number with a value, then the address. */
static void take_reports(struct port *port)
{
    zmq_msg_t frame;
    struct peer *peer;
    uint16_t event;
    int number;

    port->monitor.stirred = true;
    (void)zmq_msg_init(&frame); /* documented never to fail */
    while (zsocket_receive(&port->monitor, &frame)) {
        if (!zmq_msg_more(&frame))
            continue;
        memcpy(&event, zmq_msg_data(&frame), sizeof(event));
        memcpy(&number, (char *)zmq_msg_data(&frame) + sizeof(event), sizeof(number));
        if (event == ZMQ_EVENT_ACCEPTED)
            peer_begin(port, number);
        else if ((peer = peer_at(port, number)) != NULL)
            peer_end(peer);
    }
    (void)zmq_msg_close(&frame);
}

/* A connection that has never spoken loses nothing by having to connect again. */
static bool make_room(const struct port *port)
{
    struct zeromq *zeromq = port->zeromq;
    const size_t taken = zeromq->core->zeromq_descriptors;

    if (taken + PEER_DESCRIPTORS <= budget_descriptors(zeromq))
        return true;
    log_warning("%s: refusing connections, or closing silent ones: the limit on open files and "
                "router_memory allow %zu ZeroMQ peers",
                port->listener.spec.endpoint, taken / PEER_DESCRIPTORS);
    if (TAILQ_EMPTY(&zeromq->silent))
        return false;
    peer_cut_off(TAILQ_FIRST(&zeromq->silent));
    return true;
}

static void admit(struct peer *peer, int copy)
{
    const bool is_welcome = !peer->port->listener.access.closed && make_room(peer->port);
    const int fd = is_welcome ? fcntl(copy, F_DUPFD_CLOEXEC, 0) : -1;

    if (fd >= 0)
        peer_open(peer, fd);
    else
        peer_refuse(peer, copy);
}

void port_read_monitor(struct port *port)
{
    const int spare = port->zeromq->spare_fd;
    struct peer *peer;

    take_reports(port);
    while ((peer = TAILQ_FIRST(&port->arrivals)) != NULL) {
        const bool copied = dup3(peer->number, spare, O_CLOEXEC) >= 0;

        take_reports(port);
        if (peer->ended_at == 0 && copied)
            admit(peer, spare);
        else if (peer->ended_at == 0)
            peer_refuse(peer, -1);
        /* Or the copy would keep what it names open. This fails only as the copying does. */
        (void)dup3(port->zeromq->zap.watcher.fd, spare, O_CLOEXEC);
    }
}
