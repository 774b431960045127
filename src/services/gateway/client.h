/* client.h: the accepted sockets, whatever is spoken on them, and the limits on what each may cost.
 * All work for a client is done in its turn: a read, the protocol's part, and then the writes. */
#ifndef MW_SERVICES_GATEWAY_CLIENT_H
#define MW_SERVICES_GATEWAY_CLIENT_H

#include <ev.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/output.h"
#include "services/gateway/address.h"
#include "services/gateway/transport.h"

struct client {
    struct transport transport;
    struct address peer;
    struct buf input;     /* what the protocol has left; no more is read until it is taken */
    struct output output; /* whoever adds to it outside a turn calls client_wake */
    struct span caller;   /* names whom its memory is counted against; may be empty */
    int64_t wake_ns;      /* it has a turn soon after this time, by clients_now_ns */
    bool hung_up;         /* the peer sends nothing more, though some may be unread */
    bool wrote_since_hang_up;
    bool input_ended;

    /* The rest is for client.c. */
    ev_io io;
    int64_t stall_ns; /* when it is closed, unless it has read some of its output */
    size_t held_bytes, counted_bytes;
    bool readable, is_ready, is_expendable, is_lasting;
    TAILQ_ENTRY(client) entry, ready_entry, expendable_entry;
};

struct protocol {
    size_t size;    /* of its own struct, which starts with the client and is zeroed at first */
    unsigned files; /* that it may hold open for each client, besides the socket */
    void (*open)(struct client *client);
    void (*receive)(struct client *client, struct span *input); /* takes what it can, if any */
    bool (*sent)(struct client *client);                        /* false closes the client */
    void (*close)(struct client *client);
};

void clients_open(struct ev_loop *loop, int listener, const struct protocol *spoken);
void clients_stop_accepting(void); /* once it has taken those that have connected */
void clients_close(void);          /* writes what it can at once */

size_t clients_count(void);
struct client *clients_next(const struct client *previous); /* the first, after NULL */

/* The time of this turn. It leaves out most of any span in which the gateway did not run, since
 * neither a client nor the router could be heard then. */
int64_t clients_now_ns(void);

/* Gives it a turn before the loop sleeps. */
void client_wake(struct client *client);

/* Says how much memory it holds, besides its input and output. Past the gateway's budget, the
 * caller that holds most loses its largest client. Blocks are not counted. */
void client_hold(struct client *client, size_t bytes);

/* Whether so much of that budget is in use that what can go to the disk should. */
bool clients_memory_is_short(void);

/* Says whether it may stay for as long as it likes, as a WebSocket or a stream does. Those are
 * counted apart, so that they keep no other client out while the second of these holds. */
void client_set_lasting(struct client *client, bool lasting);
bool clients_have_lasting_room(void);

/* Says whether it may be closed to make room for another. The first to be so is the first to go. */
void client_set_expendable(struct client *client, bool expendable);

#endif
