/* verdict.h: whether a child that has passed a limit is to be killed, or has an excuse. Every
 * excuse but a debugger runs out. Pure. */
#ifndef MW_SUPERVISOR_WATCHDOG_VERDICT_H
#define MW_SUPERVISOR_WATCHDOG_VERDICT_H

#include <stdbool.h>

#include "base/clock.h"

/* Between the first two looks at /proc. */
#define LOOK_GAP_NS (20 * MILLISECOND)

enum excuse {
    EXCUSE_NONE,
    EXCUSE_DEBUGGER,
    EXCUSE_PAUSE,
    EXCUSE_STARVED,
    EXCUSE_COUNT,
};

/* The last time that the supervisor itself stood still, and so perhaps all its children did. */
struct pause {
    int64_t ended_ns; /* 0 if it never has */
    int64_t length_ns;
};

/* One case before the watchdog. Start it with inquiry_open. */
struct inquiry {
    int64_t limit_ns;
    int64_t began_ns; /* when the time that is held against the child began */
    int64_t excused_until_ns;
    int64_t pause_counted_ns;
    unsigned pauses;
    unsigned doubts;
    bool starvation_counted;
    bool said[EXCUSE_COUNT];
};

/* What one look shows. */
struct sighting {
    int64_t now_ns;
    int64_t window_ns; /* since the sample that this one is compared with */
    struct pause pause;
    bool moved_on; /* the page no longer shows what it is accused of */
    bool debugged;
    bool starved;
    bool contended; /* it wanted a CPU, and had one for under half of the window */
};

struct verdict {
    bool condemn;
    int64_t look_again_ns; /* otherwise */
    bool new_window;       /* the samples so far say nothing about what comes next */
    enum excuse news;      /* an excuse that has not been reported yet */
};

struct inquiry inquiry_open(int64_t limit_ns, int64_t now_ns);
struct verdict inquiry_judge(struct inquiry *inquiry, const struct sighting *seen);

/* Until when a pause excuses a wait of `limit_ns` that began at `began_ns`; 0 if it does not. */
int64_t pause_excuses_until_ns(struct pause pause, int64_t began_ns, int64_t limit_ns);

/* Follows "because". */
const char *excuse_text(enum excuse excuse);

#endif
