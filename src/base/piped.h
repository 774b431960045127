/* piped.h: a program whose three standard descriptors are pipes to this process. */
#ifndef MW_BASE_PIPED_H
#define MW_BASE_PIPED_H

#include <poll.h>
#include <stdbool.h>
#include <sys/types.h>

/* The first three are the program's descriptors of those numbers. */
enum {
    PIPED_INPUT,
    PIPED_OUTPUT,
    PIPED_ERRORS,
    PIPED_EXIT, /* readable once it has ended; -1 where there is no pidfd */
    PIPED_COUNT,
};

enum {
    PIPED_CHUNK_BYTES = 64 * 1024,
    PIPED_LAST_READS_MAX = 64, /* of chunks: more than the largest pipe holds */
    PIPED_EXIT_TICK_MS = 5,    /* where there is no pidfd */
};

struct piped_end {
    int status; /* its exit status, if `signal` is 0 */
    int signal;
    int error; /* an errno, if neither is known */
};

/* Finds it on PATH, and starts it as the leader of a process group, with no signal blocked or
 * ignored. Our ends never block, and need piped_close in any case. Returns 0 or an errno. */
int piped_spawn(char *const *argv, struct pollfd ours[PIPED_COUNT], pid_t *pid);

/* Leaves it unreaped, so that its process group's number stays its own. Zero `end` first. */
bool piped_has_ended(pid_t pid, struct piped_end *end);

void piped_close(struct pollfd ours[PIPED_COUNT]);

#endif
