/* forwarded.h: what trusted proxies say of where a request comes from. */
#ifndef MW_SERVICES_GATEWAY_FORWARDED_H
#define MW_SERVICES_GATEWAY_FORWARDED_H

#include "services/gateway/address.h"
#include "services/gateway/head.h"

struct forwarded {
    bool is_trusted;       /* the peer is a proxy */
    bool names_client;     /* and has said who that is */
    struct address client; /* else the peer */
    size_t hops;           /* proxies between the client's own and the gateway */
};

struct forwarded forwarded_read(const struct head *head, const struct address *peer);

/* Whether the client used TLS. `is_secure` is the answer if no proxy says. */
bool forwarded_is_secure(const struct forwarded *from, const struct head *head, bool is_secure);

/* Whether an application might take a header of this name, in lower case, for a proxy's word. */
bool forwarded_is_header(struct span name);

#endif
