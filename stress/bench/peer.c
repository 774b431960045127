/* peer.c: the servers that mwpool is measured against. Each sends a request back as it came, and
 * prints a line once it is ready.
 *
 *     peer tcp PORT              one epoll loop that echoes, with no pool: the limit for streams
 *     peer router PORT           one ROUTER that echoes, with no pool: the limit for ZeroMQ
 *     peer proxy PORT IPC_PATH   zmq_proxy from a ROUTER to a DEALER
 *     peer rep IPC_PATH SIZE     a REP worker behind that proxy, for payloads of SIZE bytes
 *     peer nats PORT SUBJECT     a libnats responder in a queue group
 */
#include <err.h>
#include <nats/nats.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zmq.h>

#include "payload.h"

static void announce(void)
{
    if (puts("ready") < 0 || fflush(stdout) != 0)
        err(1, "stdout");
}

static void watch(int epoll_fd, int fd)
{
    if (fd < 0 ||
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}))
        err(1, "a socket cannot be watched");
}

/* The connections inherit TCP_NODELAY. */
static int listen_on(const char *port)
{
    const struct sockaddr_in address = {
        AF_INET, htons((uint16_t)strtoul(port, NULL, 10)), {htonl(INADDR_LOOPBACK)}};
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    const int on = 1;

    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
        bind(fd, (const struct sockaddr *)&address, sizeof(address)) != 0 ||
        listen(fd, SOMAXCONN) != 0)
        err(1, "port %s", port);
    return fd;
}

static void echo_bytes(int fd)
{
    char bytes[1 << 16];
    const ssize_t size = recv(fd, bytes, sizeof(bytes), 0);

    if (size <= 0 || send(fd, bytes, (size_t)size, MSG_NOSIGNAL) != size)
        (void)close(fd);
}

static void echo_streams(const char *port)
{
    const int listener = listen_on(port);
    const int epoll_fd = epoll_create1(0);
    struct epoll_event ready[64];
    int count;

    watch(epoll_fd, listener);
    announce();
    while ((count = epoll_wait(epoll_fd, ready, sizeof(ready) / sizeof(*ready), -1)) >= 0) {
        for (int i = 0; i < count; i++) {
            if (ready[i].data.fd == listener)
                watch(epoll_fd, accept(listener, NULL, NULL));
            else
                echo_bytes(ready[i].data.fd);
        }
    }
    err(1, "epoll_wait");
}

static void *open_socket(void *context, int type, const char *scheme, const char *address)
{
    void *socket = zmq_socket(context, type);
    char endpoint[256];

    (void)snprintf(endpoint, sizeof(endpoint), "%s%s", scheme, address);
    if (socket == NULL || (type == ZMQ_REP ? zmq_connect : zmq_bind)(socket, endpoint) != 0)
        err(1, "%s", endpoint);
    return socket;
}

/* The payload is the end of the message, so it is found with no parsing. */
static void echo_frames(void *socket, size_t payload_size)
{
    zmq_msg_t frame;

    announce();
    (void)zmq_msg_init(&frame);
    while (zmq_msg_recv(&frame, socket, 0) >= 0) {
        if (payload_size > 0 && zmq_msg_size(&frame) >= payload_size)
            payload_work((const char *)zmq_msg_data(&frame) + zmq_msg_size(&frame) - payload_size);
        if (zmq_msg_send(&frame, socket, zmq_msg_more(&frame) ? ZMQ_SNDMORE : 0) < 0)
            break;
    }
    err(1, "ZeroMQ");
}

static void proxy(const char *port, const char *path)
{
    void *context = zmq_ctx_new();
    void *front = open_socket(context, ZMQ_ROUTER, "tcp://127.0.0.1:", port);
    void *back = open_socket(context, ZMQ_DEALER, "ipc://", path);

    announce();
    (void)zmq_proxy(front, back, NULL);
    err(1, "zmq_proxy");
}

static void echo_message(natsConnection *connection, natsSubscription *subscription,
                         natsMsg *message, void *unused)
{
    (void)subscription;
    (void)unused;
    if (natsConnection_Publish(connection, natsMsg_GetReply(message), natsMsg_GetData(message),
                               natsMsg_GetDataLength(message)) != NATS_OK)
        errx(1, "NATS: %s", nats_GetLastError(NULL));
    natsMsg_Destroy(message);
}

/* Without SendAsap, libnats holds each reply for a millisecond. */
static void respond(const char *port, const char *subject)
{
    natsOptions *options = NULL;
    natsConnection *connection = NULL;
    natsSubscription *subscription = NULL;
    char url[64];

    (void)snprintf(url, sizeof(url), "nats://127.0.0.1:%s", port);
    if (natsOptions_Create(&options) != NATS_OK || natsOptions_SetURL(options, url) != NATS_OK ||
        natsOptions_SetSendAsap(options, true) != NATS_OK ||
        natsConnection_Connect(&connection, options) != NATS_OK ||
        natsConnection_QueueSubscribe(&subscription, connection, subject, "workers", echo_message,
                                      NULL) != NATS_OK ||
        natsConnection_Flush(connection) != NATS_OK)
        errx(1, "NATS: %s", nats_GetLastError(NULL));
    announce();
    pause();
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "tcp") == 0)
        echo_streams(argv[2]);
    else if (argc == 3 && strcmp(argv[1], "router") == 0)
        echo_frames(open_socket(zmq_ctx_new(), ZMQ_ROUTER, "tcp://127.0.0.1:", argv[2]), 0);
    else if (argc == 4 && strcmp(argv[1], "proxy") == 0)
        proxy(argv[2], argv[3]);
    else if (argc == 4 && strcmp(argv[1], "rep") == 0)
        echo_frames(open_socket(zmq_ctx_new(), ZMQ_REP, "ipc://", argv[2]),
                    strtoul(argv[3], NULL, 10));
    else if (argc == 4 && strcmp(argv[1], "nats") == 0)
        respond(argv[2], argv[3]);
    errx(2, "usage: peer tcp|router PORT | proxy PORT PATH | rep PATH SIZE | nats PORT SUBJECT");
}
