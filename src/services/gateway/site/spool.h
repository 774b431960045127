/* spool.h: the files that hold bodies and replies too large for memory, within one budget. */
#ifndef MW_SERVICES_GATEWAY_SITE_SPOOL_H
#define MW_SERVICES_GATEWAY_SITE_SPOOL_H

#include "base/buf.h"
#include "services/gateway/caller.h"

enum spool_outcome {
    SPOOL_OK,
    SPOOL_OVER_BUDGET, /* for now, or for this caller */
    SPOOL_DISK_FULL,
    SPOOL_BROKEN,
};

/* A zeroed one is empty, and is made by its first write. */
struct spool_file {
    bool is_named; /* set it first, if another process is to read the file */
    char *path;    /* of a named one */
    uint64_t size, read_size;

    /* The rest is for spool.c. */
    struct spool_share *share; /* NULL until it is made */
    int fd;
    uint64_t freed_size; /* at its start */
};

/* Whether a body of this size could be written now. Nothing is set aside. */
enum spool_outcome spool_check_room(const struct caller *caller, uint64_t size);

/* All of the bytes, or none. A failure is logged. */
enum spool_outcome spool_write(struct spool_file *file, const struct caller *caller,
                               struct span bytes);

/* Appends up to `most` of the bytes that are unread, and gives their room back. A failure is
 * logged. */
bool spool_read(struct spool_file *file, struct buf *out, size_t most);

/* A named file is whole, and needs no descriptor any more. */
void spool_finish(struct spool_file *file);

/* Removes it, and leaves it zeroed. */
void spool_release(struct spool_file *file);

#endif
