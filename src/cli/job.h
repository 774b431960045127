/* job.h: the actions of `mwpool job` that have files of their own. */
#ifndef MW_CLI_JOB_H
#define MW_CLI_JOB_H

#include "cli/remote.h"

/* Prints the result of the job with this encoded id once it has ended, or reports its error. */
enum exit_status job_wait(const struct invocation *invocation, const struct remote *remote,
                          struct span id);
enum exit_status job_list(const struct invocation *invocation, const struct remote *remote);

#endif
