/* peer.c: the servers that mwpool is measured against. Each sends a request back as it came, and
 * prints a line once it is ready.
 *
 *     peer router PORT           one ROUTER that echoes, with no pool: the limit for ZeroMQ
 *     peer proxy PORT IPC_PATH   zmq_proxy from a ROUTER to a DEALER
 *     peer rep IPC_PATH SIZE     a REP worker behind that proxy, for payloads of SIZE bytes
 *     peer nats PORT SUBJECT     a libnats responder in a queue group
 */
#include <err.h>
#include <nats/nats.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zmq.h>

#include "payload.h"

static void announce(void)
{
    if (puts("ready") < 0 || fflush(stdout) != 0)
        err(1, "stdout");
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
    if (argc == 3 && strcmp(argv[1], "router") == 0)
        echo_frames(open_socket(zmq_ctx_new(), ZMQ_ROUTER, "tcp://127.0.0.1:", argv[2]), 0);
    else if (argc == 4 && strcmp(argv[1], "proxy") == 0)
        proxy(argv[2], argv[3]);
    else if (argc == 4 && strcmp(argv[1], "rep") == 0)
        echo_frames(open_socket(zmq_ctx_new(), ZMQ_REP, "ipc://", argv[2]),
                    strtoul(argv[3], NULL, 10));
    else if (argc == 4 && strcmp(argv[1], "nats") == 0)
        respond(argv[2], argv[3]);
    errx(2, "usage: peer router PORT | proxy PORT PATH | rep PATH SIZE | nats PORT SUBJECT");
}
