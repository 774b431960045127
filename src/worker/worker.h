/* worker.h: the life of one worker, from its fork to its exit. */
#ifndef MW_WORKER_WORKER_H
#define MW_WORKER_WORKER_H

#include <sys/types.h>

#include "channel/child.h"

/* A TO_TEMPLATE_SPAWN. */
struct spawn {
    struct spawn_request request;
    int link_fd, memory_fd, bell_fd;
    char *tmpdir; /* "" unless it has one of its own */
};

void spawn_release(struct spawn *spawn);

#define WORKER_BECOMES_TEMPLATE (-1)

/* Takes over what `spawn` holds. Returns the exit status; or WORKER_BECOMES_TEMPLATE, with the code
 * loaded, the supervisor told, and no loop or channel in use. */
int worker_main(struct spawn *spawn, pid_t middle);

#endif
