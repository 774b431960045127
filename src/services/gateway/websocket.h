/* websocket.h: a server's end of RFC 6455 on a client's socket, once the handshake is over. It
 * deals in whole messages, and does pings and the closing handshake by itself. */
#ifndef MW_SERVICES_GATEWAY_WEBSOCKET_H
#define MW_SERVICES_GATEWAY_WEBSOCKET_H

#include "services/gateway/client.h"

enum websocket_code {
    WEBSOCKET_NORMAL = 1000,
    WEBSOCKET_PROTOCOL_ERROR = 1002,
    WEBSOCKET_NO_CODE = 1005, /* a close that had none */
    WEBSOCKET_NO_CLOSE = 1006,
    WEBSOCKET_BAD_TEXT = 1007,
    WEBSOCKET_TOO_BIG = 1009,
    WEBSOCKET_SERVER_ERROR = 1011,
    WEBSOCKET_RESTART = 1012,
    WEBSOCKET_TRY_LATER = 1013,
};

enum websocket_state {
    WEBSOCKET_OPEN,
    WEBSOCKET_CLOSING, /* our close has been sent, and the peer's is awaited */
    WEBSOCKET_CLOSED,  /* its owner should close the socket, once the output has gone */
};

struct websocket;

/* They run only while it is open, inside websocket_receive or websocket_tend. Bytes are lent. */
struct websocket_ops {
    void (*message)(struct websocket *socket, bool is_text, struct span bytes);

    /* The peer has closed it, broken a rule or gone. It is closed by now. */
    void (*end)(struct websocket *socket, unsigned code, struct span reason);
};

struct websocket {
    struct client *client;
    enum websocket_state state;
    bool is_paused; /* its owner wants no message; whoever clears it calls client_wake */

    /* The rest is for websocket.c. */
    const struct websocket_ops *ops;
    size_t message_max;
    struct wslay_frame_context *parser; /* NULL while it would hold nothing */
    struct span *input;                 /* during websocket_receive */
    uint64_t unparsed;                  /* bytes that the parser has, from its frame's start */
    uint64_t frame_left;                /* of the payload; 0 between frames */
    uint8_t opcode;                     /* of the message that has begun; else 0 */
    struct buf message, control, pong;
    size_t checked_size; /* of the message, as UTF-8 */
    bool owes_pong, is_pinged;
    int64_t due_ns;
};

void websocket_open(struct websocket *socket, struct client *client,
                    const struct websocket_ops *ops, size_t message_max);
void websocket_release(struct websocket *socket); /* once */

size_t websockets_count(void);

/* The memory that its owner should tell client_hold of. */
size_t websocket_held(const struct websocket *socket);

/* For each of the client's turns: the first before its writes, even with no input, and the second
 * after them. That returns the time, by clients_now_ns, at which it needs another. */
void websocket_receive(struct websocket *socket, struct span *input);
int64_t websocket_tend(struct websocket *socket);

/* These do nothing unless it is open. Text must be UTF-8. */
void websocket_send(struct websocket *socket, bool is_text, struct span bytes);

/* A code that no frame may carry becomes WEBSOCKET_SERVER_ERROR. The reason is cut to fit. */
void websocket_close(struct websocket *socket, unsigned code, struct span reason);

#endif
