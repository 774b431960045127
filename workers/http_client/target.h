/* target.h: where a query goes, and whether a redirect leaves the place that was asked for. */
#ifndef MW_HTTP_CLIENT_TARGET_H
#define MW_HTTP_CLIENT_TARGET_H

#include <stdbool.h>

#include "base/buf.h"

struct target {
    char *url; /* without its user and password */
    char *host, *port;
    char *username, *password; /* from the URL, or NULL */
    bool secure;
};

/* NULL, or what is wrong with the URL. Either way, release the target. */
const char *target_parse(struct target *target, const char *url);

/* The same for a Location field, which may be relative to `base`. False if it cannot be used. */
bool target_resolve(struct target *target, const struct target *base, struct span location);
void target_release(struct target *target);

/* Whether what was meant for `from` may be sent to `to`. */
bool target_is_same_server(const struct target *from, const struct target *to);

#endif
