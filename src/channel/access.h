/* access.h: the rule of who may call what. The router applies it to every call and event, and the
 * store to every job or kept event that a caller reaches for. */
#ifndef MW_CHANNEL_ACCESS_H
#define MW_CHANNEL_ACCESS_H

#include "base/buf.h"

/* The rights of a listener's callers, or of a worker. */
struct access {
    bool everything;
    struct span allow; /* globs, each ending in NUL; empty if there is no list */
    bool closed;       /* a reload has removed the listener */

    /* The pool whose methods take the place of all other services', or NULL. */
    const char *own_service;
    const char *site;      /* the pool whose application is all that they reach, or NULL */
    bool hides_tracebacks; /* see wire/traceback.h */
};

/* Whom a method is for. */
enum audience {
    AUDIENCE_ANYONE, /* whatever `allow` says */
    AUDIENCE_LISTED, /* those with no list, or one that matches */
    AUDIENCE_ADMIN,  /* those whose list matches by a glob that starts with "pool." */
    AUDIENCE_NOBODY,
};

/* Follows the name of a method that is for nobody here. */
#define AUDIENCE_REFUSAL "is not served on this kind of listener"

bool access_admits(const struct access *access, struct span method, enum audience audience);

/* One of the server's events that names a method is for those who may call that. `data` is encoded.
 */
bool access_admits_event(const struct access *access, const char *tag, struct span data);

#endif
