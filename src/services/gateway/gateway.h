/* gateway.h: what the parts of the gateway know of the whole. */
#ifndef MW_SERVICES_GATEWAY_GATEWAY_H
#define MW_SERVICES_GATEWAY_GATEWAY_H

#include <stdbool.h>
#include <stddef.h>

struct gateway {
    size_t connection_limit;
    bool run_is_due; /* libmicrohttpd has work, and must run before the loop sleeps */
    bool draining;
};

extern struct gateway gateway;

/* openapi.json, as the build embeds it. */
extern const unsigned char gateway_openapi[];
extern const size_t gateway_openapi_size;

#endif
