/* program.h: the one program that this worker keeps running: its process and its pipes. */
#ifndef MW_STDIO_PROGRAM_H
#define MW_STDIO_PROGRAM_H

#include <mwpool/worker.h>

#include "base/piped.h"
#include "lines.h"

struct program {
    char **argv;
    char name[64]; /* for people; its arguments may hold secrets */
    pid_t pid;
    struct pollfd fds[PIPED_COUNT];
    struct buf unsent; /* append to this; it is written as the pipe has room */
    struct lines output, errors;

    bool is_broken;   /* it has ended, or closed its input or output */
    char ending[128]; /* after program_settle: a clause that says which */
};

extern struct program program;

/* Starts it, and waits until it reads its input and is at rest. `take` gets each line of its
 * output. False after mw_boot_error, with no process left. */
bool program_start(void (*take)(const struct line *line), int64_t boot_timeout_ns);

/* Writes and reads what can be, waiting for that until the deadline. With a request, it also
 * returns when that is cancelled, and is then false. */
bool program_exchange(struct mw_request *request, int64_t deadline_ns);

/* How many of the last bytes that were meant for it it has not read. */
size_t program_unread(void);

/* Until it has read all that it was sent, and none of its threads runs. False if it breaks, or at
 * the deadline. */
bool program_await_rest(int64_t deadline_ns);

/* Once it is broken: gives it a moment to exit, takes its last lines, and fills in `ending`. */
void program_settle(void);

/* Ends its input, then sends TERM, then KILL, all within this time. */
void program_stop(int64_t within_ns);

#endif
