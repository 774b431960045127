/* process.h: the supervisor's own process, and the fork and exec of the router and templates. */
#ifndef MW_SUPERVISOR_PROCESS_H
#define MW_SUPERVISOR_PROCESS_H

#include <signal.h>

#include "supervisor/model.h"

struct program {
    const char *path; /* looked for on $PATH if it has no slash */
    const char *const *arguments;
    const struct strings *env; /* laid over ours; may be NULL */
    const char *directory;     /* may be NULL */
    int directory_fd;          /* with that: where to go if it no longer exists */
};

/* Blocks the signals that the supervisor reads, raises the limit on descriptors and makes it the
 * parent of all orphans below it. Returns a signalfd, or -1 with errno. */
int process_prepare(void);

/* Becomes `user`, if there is one. False after logging why. */
bool process_drop_privileges(const struct config_user *user);

/* Starts the program as channel/child.h describes, and gives the child its pid. A failed exec is
 * reported by the child, as a failed boot. False with errno. */
bool process_spawn(struct child *child, int link_fd, const struct program *program);

#endif
