/* scratch.h: each worker's $TMPDIR. Trouble with the disk stops nothing. */
#ifndef MW_SUPERVISOR_SCRATCH_H
#define MW_SUPERVISOR_SCRATCH_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Keeps the folders under `state_dir`, and removes those that a killed server left there. With
 * NULL, or if that fails, they go in the system's folder for temporary files. */
void scratch_start(const char *state_dir);

/* A new empty folder, or NULL if none can be made. */
char *scratch_make(void);

/* Takes over the path, and marks the folder for the next scratch_clear. */
void scratch_discard(char **pathp);

/* Removes the marked folders; those that are not empty, in a helper process. */
void scratch_clear(void);

/* Whether `pid` was that helper. */
bool scratch_reaped(pid_t pid);

/* At exit, outside the loop: removes what is marked, until the deadline at most. */
void scratch_finish(int64_t deadline_ns);

#endif
