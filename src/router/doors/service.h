/* service.h: the door of the listeners that a service serves, such as HTTP and NATS. */
#ifndef MW_ROUTER_DOORS_SERVICE_H
#define MW_ROUTER_DOORS_SERVICE_H

#include "router/doors/rpc.h"

/* Zeroed, it is ready. */
struct service_door {
    SLIST_HEAD(, service_listener) listeners;
    struct relayed *open;         /* a table */
    SLIST_HEAD(, relayed) closed; /* and with no request left */
    struct buf head;              /* of the message being sent */

    TAILQ_HEAD(, relayed) deferred; /* those with calls held back, in the order of their turns */
    size_t held_bytes;
    bool is_busy;            /* the last turn cost a lot */
    uint64_t earlier_effort; /* the core's, when that ended */
};

struct listener *service_listen(struct service_door *door, const struct listener_spec *spec,
                                struct span body);

/* Call for each worker that is ready. One that serves a listener passes events on to its callers,
 * so it hears only what they may. */
void service_note_ready(const struct service_door *door, struct worker *worker);

/* False if the record is not valid. */
bool service_take_record(struct service_door *door, struct worker *worker,
                         const struct record *record);

/* Once in each turn: takes some of the calls that were held back. True if more are waiting. */
bool service_take_deferred(struct service_door *door, const struct core *core);

/* Frees the connections that have ended during the turn. */
void service_flush(struct service_door *door);

/* Only once every worker has gone. */
void service_release(struct service_door *door);

/* For a closed listener, again and again. True once its service has gone, and it has been freed. */
bool service_retire(struct service_door *door, const struct core *core, struct listener *listener);

#endif
