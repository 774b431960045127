/* routes.h: the gateway's paths. */
#ifndef MW_SERVICES_GATEWAY_ROUTES_H
#define MW_SERVICES_GATEWAY_ROUTES_H

#include "services/gateway/exchange.h"

/* The router answers its own methods at once, so this long a silence means that it is wedged. */
#define ROUTER_PATIENCE_SECONDS 2.0

struct route {
    const char *verb;
    const char *path;   /* a star stands for the exchange's `name` */
    const char *method; /* what `allow` must name; NULL for the method in the path, or for none */
    void (*serve)(struct exchange *exchange);
    bool is_probe; /* anyone may ask */
};

/* Once the head has come: finds the route and checks the client. False if it has refused. */
bool routes_admit(struct exchange *exchange, const char *verb, const char *path);

/* Once the body has. */
void routes_serve(struct exchange *exchange);

#endif
