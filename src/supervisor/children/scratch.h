/* scratch.h: each worker's own $TMPDIR, for `private_tmp`. Trouble with the disk stops nothing. */
#ifndef MW_SUPERVISOR_CHILDREN_SCRATCH_H
#define MW_SUPERVISOR_CHILDREN_SCRATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Keeps the folders in the state folder, and removes those that a killed server left there. With
 * none, or if that fails, they go in the system's folder for temporary files. */
void scratch_start(void);

/* Whether so many workers may be spawned now: their folders are made, or the disk has failed to
 * make any. Otherwise the loop wakes within a few seconds, and it is worth asking again. */
bool scratch_prepare(size_t count);

/* An empty folder, or NULL after logging that there is none. */
char *scratch_take(void);

/* Takes over the path, and marks the folder for the next scratch_clear. */
void scratch_discard(char **pathp);

/* Starts to remove the marked folders. */
void scratch_clear(void);

/* At exit, outside the loop: removes what is marked, until the deadline at most. */
void scratch_finish(int64_t deadline_ns);

#endif
