/* audit.h: find the threads and descriptors that users' code has left about. */
#ifndef MW_WORKER_AUDIT_H
#define MW_WORKER_AUDIT_H

#include "base/buf.h"

enum audit_scope {
    AUDIT_THREADS = 1,
    AUDIT_SOCKETS = 2,
    AUDIT_FILES = 4, /* every other descriptor */
    AUDIT_ALL = 7,
};

/* What exists now is not the users' doing. */
void audit_begin(void);

/* Appends a phrase for each thing in `scope` that has appeared since, with commas between. */
void audit_report(struct buf *out, unsigned scope);

#endif
