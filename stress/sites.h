/* sites.h: the sites of the scenario `web`: their pools, their listeners, and the gateways that the
 * runner has ended. */
#ifndef MW_STRESS_SITES_H
#define MW_STRESS_SITES_H

#include <jansson.h>

#include "connection.h"

enum site_name {
    SITE_WSGI,
    SITE_THREADS,
    SITE_ASGI,
    SITE_COUNT,
};

struct site {
    struct target target;
    struct endpoint endpoint;
    int64_t fault_ns; /* when one of its requests that ends a worker was last sent or answered */

    /* When a gateway that was killed, or whose router was, was last alive; NEVER while it is. */
    int64_t outage_ns;
    bool was_killed; /* that gateway itself, so it could answer nobody */
    ev_io gateway_end;
};

extern struct site sites[SITE_COUNT];

static inline struct site *site_of(const struct connection *conn)
{
    return CONTAINER_OF(conn->target, struct site, target);
}

/* As a scenario's `configure`. */
void sites_configure(json_t *server, json_t *pool);

/* As in faults.h. */
bool sites_kill_gateway(struct site *site);
bool sites_signal_router(int signal_number);

#endif
