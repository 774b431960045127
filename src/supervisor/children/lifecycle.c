/* lifecycle.c: the table of a child's states and events. Pure. */
#include "supervisor/children/lifecycle.h"

#include "base/util.h"

#define FORK_LIMIT_NS (3 * SECOND)
#define DISMISSED_LIMIT_NS (250 * MILLISECOND)
#define DEATH_LIMIT_NS (2 * SECOND)

/* While the watchdog holds back, an overdue child is brought before it again this often. */
#define REMINDER_NS (250 * MILLISECOND)

/* All the steps of a close may take this many times the limit of one. */
#define CLOSE_LIMITS_IN_ALL 4

// clang-format off
#define GO(state, action) {CHILD_##state, DO_##action}
#define STAY {CHILD_STATE_COUNT, DO_NOTHING}

static const struct transition table[CHILD_STATE_COUNT][CHILD_EVENT_COUNT] = {
    /*                   forked                    loaded                    promote
     *                   ready                     broke
     *                   drain                     close                     abort
     *                   kill                      deadline                  exited */
    [CHILD_REQUESTED] = {GO(BOOTING, ANNOUNCE),    STAY,                     STAY,
                         STAY,                     GO(GONE, FINISH),
                         STAY,                     GO(UNWANTED, NOTHING),    STAY,
                         GO(UNWANTED, NOTHING),    GO(REQUESTED, SUSPECT),   STAY},
    [CHILD_UNWANTED]  = {GO(DISMISSED, NOTHING),   STAY,                     STAY,
                         STAY,                     GO(GONE, FINISH),
                         STAY,                     STAY,                     STAY,
                         STAY,                     GO(GONE, FINISH),         STAY},
    [CHILD_BOOTING]   = {STAY,                     GO(SPARE, NOTHING),       GO(PROMOTED, ANNOUNCE),
                         GO(SERVING, ADMIT),       GO(LEAVING, NOTHING),
                         STAY,                     GO(DISMISSED, NOTHING),   GO(ABORTING, CAPTURE),
                         GO(DYING, KILL),          GO(BOOTING, SUSPECT),     GO(GONE, FINISH)},
    [CHILD_SPARE]     = {STAY,                     STAY,                     GO(PROMOTED, ANNOUNCE),
                         STAY,                     GO(LEAVING, NOTHING),
                         STAY,                     GO(CLOSING, CLOSE),       GO(ABORTING, CAPTURE),
                         GO(DYING, KILL),          STAY,                     GO(GONE, FINISH)},
    [CHILD_PROMOTED]  = {STAY,                     STAY,                     STAY,
                         GO(SERVING, ADMIT),       GO(LEAVING, NOTHING),
                         STAY,                     GO(DISMISSED, NOTHING),   GO(ABORTING, CAPTURE),
                         GO(DYING, KILL),          GO(PROMOTED, SUSPECT),    GO(GONE, FINISH)},
    [CHILD_DISMISSED] = {STAY,                     GO(CLOSING, CLOSE),       STAY,
                         GO(CLOSING, CLOSE),       STAY,
                         STAY,                     STAY,                     GO(ABORTING, CAPTURE),
                         GO(DYING, KILL),          GO(DYING, KILL),          GO(GONE, FINISH)},
    [CHILD_SERVING]   = {STAY,                     STAY,                     STAY,
                         STAY,                     GO(LEAVING, NOTHING),
                         GO(DRAINING, DRAIN),      GO(CLOSING, CLOSE),       GO(ABORTING, CAPTURE),
                         GO(DYING, KILL),          STAY,                     GO(GONE, FINISH)},
    [CHILD_DRAINING]  = {STAY,                     STAY,                     STAY,
                         STAY,                     GO(LEAVING, NOTHING),
                         STAY,                     GO(CLOSING, CLOSE),       GO(ABORTING, CAPTURE),
                         GO(DYING, KILL),          GO(DRAINING, SUSPECT),    GO(GONE, FINISH)},
    [CHILD_CLOSING]   = {STAY,                     STAY,                     STAY,
                         STAY,                     STAY,
                         STAY,                     STAY,                     GO(ABORTING, CAPTURE),
                         GO(DYING, KILL),          GO(CLOSING, SUSPECT),     GO(GONE, FINISH)},
    [CHILD_LEAVING]   = {STAY,                     STAY,                     STAY,
                         STAY,                     STAY,
                         STAY,                     STAY,                     GO(ABORTING, CAPTURE),
                         GO(DYING, KILL),          GO(DYING, KILL),          GO(GONE, FINISH)},
    [CHILD_ABORTING]  = {STAY,                     STAY,                     STAY,
                         STAY,                     STAY,
                         STAY,                     STAY,                     STAY,
                         GO(DYING, KILL),          GO(DYING, KILL),          GO(GONE, FINISH)},
    [CHILD_DYING]     = {STAY,                     STAY,                     STAY,
                         STAY,                     STAY,
                         STAY,                     STAY,                     STAY,
                         STAY,                     GO(ABANDONED, ABANDON),   GO(GONE, FINISH)},
    [CHILD_ABANDONED] = {STAY,                     STAY,                     STAY,
                         STAY,                     STAY,
                         STAY,                     STAY,                     STAY,
                         STAY,                     STAY,                     GO(GONE, FINISH)},
    [CHILD_GONE]      = {STAY,                     STAY,                     STAY,
                         STAY,                     STAY,
                         STAY,                     STAY,                     STAY,
                         STAY,                     STAY,                     STAY},
};
// clang-format on

struct transition lifecycle_transition(enum child_state state, enum child_event event)
{
    struct transition cell = table[state][event];

    if (cell.next == CHILD_STATE_COUNT)
        cell.next = state;
    return cell;
}

int64_t lifecycle_limit_ns(enum child_state state, const struct child_limits *limits)
{
    switch (state) {
    case CHILD_REQUESTED:
    case CHILD_UNWANTED:
        return MIN(limits->boot_ns, FORK_LIMIT_NS);
    case CHILD_BOOTING:
    case CHILD_PROMOTED:
        return limits->boot_ns;
    case CHILD_DISMISSED:
        return MAX(limits->dismissed_ns, DISMISSED_LIMIT_NS);
    case CHILD_DRAINING:
        return limits->drain_ns;
    case CHILD_CLOSING:
    case CHILD_LEAVING:
        return limits->close_ns;
    case CHILD_ABORTING:
        return limits->evidence_ns;
    case CHILD_DYING:
        return DEATH_LIMIT_NS;
    case CHILD_SPARE:
    case CHILD_SERVING:
    case CHILD_ABANDONED:
    case CHILD_GONE:
    case CHILD_STATE_COUNT:
        break;
    }
    return NEVER;
}

struct lifecycle lifecycle_begin(enum child_state state, const struct child_limits *limits,
                                 int64_t now_ns)
{
    int64_t limit_ns = lifecycle_limit_ns(state, limits);

    return (struct lifecycle){state, now_ns, limit_ns == NEVER ? NEVER : now_ns + limit_ns};
}

enum child_action lifecycle_step(struct lifecycle *life, enum child_event event,
                                 const struct child_limits *limits, int64_t now_ns)
{
    struct transition cell = lifecycle_transition(life->state, event);

    if (cell.next != life->state)
        *life = lifecycle_begin(cell.next, limits, now_ns);
    else if (cell.action == DO_SUSPECT)
        life->deadline_ns = now_ns + REMINDER_NS;
    return cell.action;
}

int64_t lifecycle_close_deadline_ns(const struct lifecycle *life, const struct child_limits *limits,
                                    int64_t step_ns, int64_t now_ns)
{
    int64_t last_ns = life->entered_ns + CLOSE_LIMITS_IN_ALL * limits->close_ns;

    if (step_ns == NEVER)
        return last_ns;
    if (step_ns < life->entered_ns || step_ns > now_ns)
        step_ns = life->entered_ns;
    return MIN(step_ns + limits->close_ns, last_ns);
}

bool lifecycle_is_starting(enum child_state state)
{
    return state == CHILD_REQUESTED || state == CHILD_BOOTING || state == CHILD_PROMOTED;
}

const char *lifecycle_state_name(enum child_state state)
{
    static const char *const names[CHILD_STATE_COUNT] = {
        [CHILD_REQUESTED] = "requested", [CHILD_UNWANTED] = "unwanted",
        [CHILD_BOOTING] = "booting",     [CHILD_DISMISSED] = "dismissed",
        [CHILD_SPARE] = "spare",         [CHILD_PROMOTED] = "promoted",
        [CHILD_SERVING] = "serving",     [CHILD_DRAINING] = "draining",
        [CHILD_CLOSING] = "closing",     [CHILD_LEAVING] = "leaving",
        [CHILD_ABORTING] = "aborting",   [CHILD_DYING] = "dying",
        [CHILD_ABANDONED] = "abandoned", [CHILD_GONE] = "gone",
    };

    return names[state];
}
