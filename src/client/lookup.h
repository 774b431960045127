/* lookup.h: resolve a host name without waiting for the resolver, which has no deadline. */
#ifndef MW_CLIENT_LOOKUP_H
#define MW_CLIENT_LOOKUP_H

#include "wire/endpoint.h"

struct lookup;

/* NULL, with errno set, if it could not be started. */
struct lookup *lookup_start(const struct endpoint *endpoint);

/* Turns readable when the lookup has finished. */
int lookup_fd(const struct lookup *lookup);

/* False until it has finished. With no addresses, `why` says what went wrong. */
bool lookup_result(struct lookup *lookup, struct endpoint_addresses *addresses,
                   struct endpoint_text *why);

/* Never waits: an unfinished lookup cleans up after itself. */
void lookup_release(struct lookup **lookupp);

#endif
