/* backlog.h: the bytes of a reply that its client has yet to take. They wait in the client's
 * output, then in the spool, and only then hold the application back. */
#ifndef MW_SERVICES_GATEWAY_SITE_BACKLOG_H
#define MW_SERVICES_GATEWAY_SITE_BACKLOG_H

#include "services/gateway/site/spool.h"

/* What is not in the output yet. A zeroed one is empty. */
struct backlog {
    struct spool_file file;
    struct buf overflow; /* what the spool had no room for; backlog_pressure bounds it */
};

uint64_t backlog_size(const struct backlog *backlog);
bool backlog_is_empty(const struct backlog *backlog);
void backlog_add(struct backlog *backlog, struct http *http, const struct caller *caller,
                 struct span bytes);

/* Call in each of the client's turns. False if some bytes are lost. */
bool backlog_feed(struct backlog *backlog, struct http *http, const struct caller *caller);

/* What the router is to count as unsent: nothing, for as long as there is room for more. */
size_t backlog_pressure(const struct backlog *backlog, const struct http *http);

void backlog_release(struct backlog *backlog);

#endif
