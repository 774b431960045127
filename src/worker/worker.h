/* worker.h: the life of one worker, from its fork to its exit. */
#ifndef MW_WORKER_WORKER_H
#define MW_WORKER_WORKER_H

#include <sys/types.h>

#include "channel/child.h"

/* A TO_TEMPLATE_FORK. */
struct birth {
    struct fork_order order;
    int link_fd, memory_fd, bell_fd;
    char *tmpdir;
};

void birth_release(struct birth *birth);

/* Takes over what `birth` holds. Returns the exit status. */
int worker_main(struct birth *birth, pid_t middle);

#endif
