/* lifecycle.h: the life of every child of the supervisor (the router, a template or a worker) as
 * one table of state by event, with a deadline on each state that waits. Pure. */
#ifndef MW_SUPERVISOR_CHILDREN_LIFECYCLE_H
#define MW_SUPERVISOR_CHILDREN_LIFECYCLE_H

#include <stdbool.h>

#include "base/clock.h"

enum child_state {
    CHILD_REQUESTED, /* a worker that its template has yet to fork; it has no pid */
    CHILD_UNWANTED,  /* the same, but to be dismissed as soon as it has one */
    CHILD_BOOTING,   /* where the router and templates begin */
    CHILD_SPARE,     /* a worker that has loaded its code, and has no seat */
    CHILD_PROMOTED,  /* a spare that has been given a seat, and finishes its boot */
    CHILD_DISMISSED, /* still booting but no longer wanted; it has a moment to finish and close */
    CHILD_SERVING,
    CHILD_DRAINING,  /* the router is letting its requests end */
    CHILD_CLOSING,   /* it has been told to close its resources and exit */
    CHILD_LEAVING,   /* it has failed or dropped its link, and should exit by itself */
    CHILD_ABORTING,  /* its stacks are being taken */
    CHILD_DYING,     /* it has been sent SIGKILL */
    CHILD_ABANDONED, /* even that did not end it; nobody waits for it */
    CHILD_GONE,
    CHILD_STATE_COUNT,
};

enum child_event {
    ON_FORKED,
    ON_LOADED, /* of a spare */
    ON_PROMOTE,
    ON_READY,
    ON_BROKE, /* it said that it cannot boot, or its link ended */
    ON_DRAIN,
    ON_CLOSE,
    ON_ABORT,
    ON_KILL,
    ON_DEADLINE,
    ON_EXITED,
    CHILD_EVENT_COUNT,
};

enum child_action {
    DO_NOTHING = 1, /* not 0, so that a cell left out of the table shows */
    DO_ANNOUNCE,    /* tell the router of its pid */
    DO_ADMIT,
    DO_DRAIN,
    DO_CLOSE,
    DO_SUSPECT, /* hand it to the watchdog, which alone knows the grace periods */
    DO_CAPTURE, /* take its evidence */
    DO_KILL,
    DO_ABANDON,
    DO_FINISH,
};

struct transition {
    enum child_state next;
    enum child_action action;
};

struct child_limits {
    int64_t boot_ns;
    int64_t drain_ns;
    int64_t close_ns; /* for each step */
    int64_t evidence_ns;
    int64_t dismissed_ns; /* for a boot that is no longer wanted, if it gets more than a moment */
};

struct lifecycle {
    enum child_state state;
    int64_t entered_ns;
    int64_t deadline_ns; /* or NEVER */
};

struct transition lifecycle_transition(enum child_state state, enum child_event event);

/* How long a child may stay in a state; NEVER where nobody waits. */
int64_t lifecycle_limit_ns(enum child_state state, const struct child_limits *limits);

struct lifecycle lifecycle_begin(enum child_state state, const struct child_limits *limits,
                                 int64_t now_ns);

/* Moves on, sets the next deadline, and returns what the caller must do. */
enum child_action lifecycle_step(struct lifecycle *life, enum child_event event,
                                 const struct child_limits *limits, int64_t now_ns);

/* When a closing child is overdue, given its own word for when its present step began; with NEVER,
 * that step may last until the limit on them all. */
int64_t lifecycle_close_deadline_ns(const struct lifecycle *life, const struct child_limits *limits,
                                    int64_t step_ns, int64_t now_ns);

/* Whether it is on its way to serving, or to being a spare. */
bool lifecycle_is_starting(enum child_state state);

const char *lifecycle_state_name(enum child_state state);

#endif
