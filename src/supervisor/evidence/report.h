/* report.h: captured stacks as text. Runs in a helper. */
#ifndef MW_SUPERVISOR_EVIDENCE_REPORT_H
#define MW_SUPERVISOR_EVIDENCE_REPORT_H

#include "supervisor/evidence/capture.h"

/* Neither text passes its limit, holds a NUL or can steer a terminal. */
#define REPORT_STACK_MAX (128 * KIB)
#define REPORT_PLACE_MAX 512

/* How every account of a missing stack starts. */
#define NO_STACK "no stack could be taken: "

struct report {
    struct buf stack;
    struct buf place; /* the innermost frame in the user's own code, on one line; or empty */
};

/* Without `dwfl`, frames have only their file and offset. */
void report_write(struct report *report, const struct capture *capture, Dwfl *dwfl);

/* From Python's stacks as a worker has sent them. This one runs in the supervisor. */
void report_write_given(struct report *report, struct span stacks);
void report_release(struct report *report);

#endif
