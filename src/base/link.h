/* link.h: typed messages between the supervisor and one child, over a SOCK_SEQPACKET pair. A
 * message is a type, a fixed-size head, a body of any size (a long one travels in a sealed memfd)
 * and a few descriptors. Sending never blocks: what the socket will not take waits in a bounded
 * queue. The messages are listed in src/channel/. */
#ifndef MW_BASE_LINK_H
#define MW_BASE_LINK_H

#include <stdint.h>

#include "base/fd.h"

struct ev_loop;
struct link;

struct link_message {
    uint32_t type;
    struct span head; /* at most 4K; a received one is aligned for any struct */
    struct span body; /* a received one is aligned too */
    int fds[FD_PASS_MAX];
    size_t fd_count;
};

/* The `head` of a message, from a struct. */
#define LINK_HEAD(object) ((struct span){(const char *)&(object), sizeof(object)})

/* The received head as a `type`, or NULL if its size is wrong. */
#define LINK_HEAD_AS(message, type)                                                                \
    ((message)->head.size == sizeof(type) ? (const type *)(const void *)(message)->head.data : NULL)

/* `message` is NULL, once, when the peer is gone or has broken the framing. The handler keeps a
 * descriptor by setting its entry to -1; the others are closed. It may destroy the link. */
typedef void link_handler(void *owner, struct link_message *message);

/* Takes over `fd`. */
struct link *link_create(int fd, link_handler *handler, void *owner);
void link_destroy(struct link **linkp);

/* Lets a loop drive the link. NULL detaches. */
void link_attach(struct link *link, struct ev_loop *loop);

/* The descriptors stay the caller's. False if the peer is gone or the queue is full. A body over
 * 16K takes the place of one descriptor, and may be up to 256M. */
bool link_send(struct link *link, const struct link_message *message);

/* Hands over the messages that are waiting now, up to a fixed number. */
void link_receive(struct link *link);

/* Without a loop: sends what is queued, then waits for one message and hands it over. False if
 * the deadline came first, or the handler has already been told of the end. */
bool link_wait(struct link *link, int64_t deadline_ns);

/* Sends what is queued, waiting until the deadline at most. */
bool link_flush(struct link *link, int64_t deadline_ns);

#endif
