/* progress.h: one line on standard error that says how far a run has come, if that is a terminal.
 */
#ifndef MW_CLI_PROGRESS_H
#define MW_CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

struct progress {
    uint64_t done; /* the owner keeps these three up to date */
    uint64_t failed;
    uint64_t bytes_done;
    uint64_t bytes_total; /* 0 if the input has no known end, and so there is no bar */
    int64_t started_ns;
    int64_t due_ns; /* when to draw again; NEVER without a terminal */
    bool visible;
};

void progress_start(struct progress *progress, int input_fd);

/* Draws the line if it is due. */
void progress_update(struct progress *progress);

/* For a line of the caller's own: appends a bar and a percentage; draws the line. */
void progress_add_bar(struct buf *line, double share);
void progress_show(struct progress *progress, const char *line);

/* Makes way for other output to the terminal. */
void progress_hide(struct progress *progress);

/* Leaves the final figures on the terminal. */
void progress_finish(struct progress *progress);

#endif
