/* verdict.h: whether a child that has passed a limit is to be killed, or is given a grace period.
 * Every such period but a debugger's runs out. Pure. */
#ifndef MW_SUPERVISOR_WATCHDOG_VERDICT_H
#define MW_SUPERVISOR_WATCHDOG_VERDICT_H

#include <stdbool.h>

#include "base/clock.h"

/* Between the first two looks at /proc. */
#define LOOK_GAP_NS (20 * MILLISECOND)

/* The reason for a grace period. */
enum grace {
    GRACE_NONE,
    GRACE_DEBUGGER,
    GRACE_PAUSE,
    GRACE_STARVED,
    GRACE_COUNT,
};

/* The last time that the supervisor itself stood still, and so perhaps all its children did. */
struct pause {
    int64_t ended_ns; /* 0 if it never has */
    int64_t length_ns;
};

/* What the looks at one overdue child have shown so far. Start it with verdict_begin. */
struct verdict_history {
    int64_t limit_ns;
    int64_t began_ns; /* when the time that is held against the child began */
    int64_t grace_until_ns;
    int64_t pause_counted_ns;
    unsigned pauses;
    unsigned rechecks;
    bool starvation_counted;
    bool reported[GRACE_COUNT];
};

/* What one look shows. */
struct verdict_input {
    int64_t now_ns;
    int64_t window_ns; /* since the sample that this one is compared with */
    struct pause pause;
    bool moved_on; /* the page no longer shows the violation */
    bool debugged;
    bool starved;
    bool contended; /* it wanted a CPU, and had one for under half of the window */
};

struct verdict {
    bool abort;
    int64_t look_again_ns; /* otherwise */
    bool new_window;       /* the samples so far say nothing about what comes next */
    enum grace to_report;  /* a grace that has not been reported yet */
};

struct verdict_history verdict_begin(int64_t limit_ns, int64_t now_ns);
struct verdict verdict_decide(struct verdict_history *history, const struct verdict_input *seen);

/* Until when a pause extends a wait of `limit_ns` that began at `began_ns`; 0 if it does not. */
int64_t pause_grace_until_ns(struct pause pause, int64_t began_ns, int64_t limit_ns);

/* Follows "because". */
const char *grace_text(enum grace grace);

#endif
