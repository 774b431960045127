/* worker.h: the life of one worker, from its fork to its exit. */
#ifndef MW_WORKER_WORKER_H
#define MW_WORKER_WORKER_H

#include <sys/types.h>

#include "channel/child.h"

/* A TO_TEMPLATE_FORK. */
struct birth {
    struct fork_order order;
    int link_fd, memory_fd, bell_fd;
    char *tmpdir; /* "" unless it has one of its own */
};

void birth_release(struct birth *birth);

#define WORKER_BECOMES_TEMPLATE (-1)

/* Takes over what `birth` holds. Returns the exit status; or WORKER_BECOMES_TEMPLATE, with the code
 * loaded, the supervisor told, and no loop or channel in use. */
int worker_main(struct birth *birth, pid_t middle);

#endif
