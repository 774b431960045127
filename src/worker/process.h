/* process.h: signals, forks and parentage of a template and its workers. */
#ifndef MW_WORKER_PROCESS_H
#define MW_WORKER_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

/* Once, in the template. False with errno. */
bool process_prepare(void);

/* The runtime's own fork, through the host. Any other makes a stray. */
pid_t process_fork(void);

/* Reaps a child of that fork. The page is stamped, so the watchdog bounds the wait. */
void process_await(pid_t child);

/* In a new worker: waits for `middle` to leave it to the supervisor, then ties its life to the
 * supervisor's, takes charge of its own descendants and offers itself to the OOM killer. False
 * after mw_boot_error. */
bool process_become_worker(pid_t middle);

/* Undoes what only a worker should have. False after mw_boot_error. */
bool process_become_template(void);

#endif
