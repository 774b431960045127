/* audit.h: find the threads and descriptors that users' code has made. */
#ifndef MW_WORKER_AUDIT_H
#define MW_WORKER_AUDIT_H

#include <sys/types.h>

#include "base/buf.h"

enum audit_kind {
    AUDIT_THREAD = 1,
    AUDIT_READ_FILE = 2,   /* a regular file or a folder, open only for reading */
    AUDIT_APPEND_FILE = 4, /* a regular file, open to append */
    AUDIT_HARMLESS = 8,    /* nothing is lost or mixed up if processes share it */
    AUDIT_UNSHARABLE = 16, /* any other descriptor: a socket, a pipe, a writable file */
    AUDIT_ALL = 31,
};

struct audit_item {
    long number; /* of a thread or a descriptor */
    ino_t inode; /* 0 for a thread */
    enum audit_kind kind;
};

/* By rising number, threads first. A zeroed one is empty. */
struct audit_list {
    struct audit_item *items;
    size_t count;
};

/* What exists now is not the users' doing. */
void audit_begin(void);

/* Adds to `list` what has appeared since, and is of one of the `kinds`. */
void audit_find(struct audit_list *list, unsigned kinds);
void audit_release(struct audit_list *list);

/* Appends a phrase for each that still exists, with commas between. */
void audit_describe(struct buf *out, const struct audit_list *list);

#endif
