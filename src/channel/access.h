/* access.h: the rule of who may call what. The router applies it to every call, and the job engine
 * to the method of every job that a caller reaches for. */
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
};

/* Whom a method is for. */
enum audience {
    AUDIENCE_ANYONE, /* whatever `allow` says */
    AUDIENCE_LISTED, /* those with no list, or one that matches */
    AUDIENCE_ADMIN,  /* those whose list matches by a glob that starts with "pool." */
    AUDIENCE_NOBODY,
};

bool access_admits(const struct access *access, struct span method, enum audience audience);

#endif
