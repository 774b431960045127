/* process.h: the router process: the core, with a loop, a link and doors around it. */
#ifndef MW_ROUTER_PROCESS_H
#define MW_ROUTER_PROCESS_H

#include <ev.h>

#include "base/link.h"
#include "router/doors/service.h"

struct streams;
struct zeromq;

struct router {
    struct core core;
    struct ev_loop *loop;
    struct link *link;
    struct channel *memory;      /* its own status page */
    struct listener **listeners; /* each belongs to its door */
    size_t listener_count;
    struct timer retire_timer; /* while one of them is closed */
    struct streams *streams;
    bool has_owner; /* an executor's, whose connection is then the only stream */
    struct service_door services;
    struct zeromq *zeromq; /* NULL until there is such a listener */

    ev_prepare before_poll;
    ev_check after_poll;
    ev_idle again;
    ev_timer alarm;
    int64_t alarm_ns;
    int64_t wake_by_ns; /* when the next turn should begin at the latest */
    int64_t sampled_ns; /* when `worked_ns` was read */
    int64_t worked_ns;  /* the loop's CPU time */
    int64_t exit_by_ns; /* NEVER until it is told to exit */
    int status;
};

/* router.c: ends the loop, once answers are flushed or the deadline has passed. */
void router_exit(struct router *router, int status, int64_t deadline_ns);

/* listening.c */
void router_listen(struct router *router, struct link_message *message);
void router_connect_owner(struct router *router, struct link_message *message);
void router_unlisten(struct router *router, const struct listener_ref *ref);

/* supervisor_link.c */
void supervisor_take(void *owner, struct link_message *message);
void supervisor_report(struct core *core, enum from_router type, struct span head,
                       struct span body);
void supervisor_drop_workers(struct router *router);

#endif
