/* request_state.c: the table of a request's states. No other file changes one, so a request that is
 * answered twice, or is in two places at once, stops the router here. */
#include <stdlib.h>

#include "router/core/state/state.h"

#define BUG REQUEST_STATE_COUNT
#define UNPLACED REQUEST_UNPLACED
#define QUEUED REQUEST_QUEUED
#define OFFERED REQUEST_OFFERED
#define STARTED REQUEST_STARTED
#define CANCELLING REQUEST_CANCELLING
#define ASKED REQUEST_ASKED
#define DONE REQUEST_DONE

/* clang-format off */
static const struct {
    const char *name;
    enum request_state after[MOVE_COUNT];
} states[REQUEST_STATE_COUNT] = {
    /*                             queue   offer    start    ask    release   answer */
    [UNPLACED]   = {"unplaced",   {QUEUED, OFFERED, BUG,     ASKED, BUG,      DONE}},
    [QUEUED]     = {"queued",     {BUG,    BUG,     BUG,     BUG,   UNPLACED, BUG}},
    [OFFERED]    = {"offered",    {BUG,    BUG,     STARTED, BUG,   UNPLACED, BUG}},
    [STARTED]    = {"started",    {BUG,    BUG,     BUG,     BUG,   UNPLACED, CANCELLING}},
    [CANCELLING] = {"cancelling", {BUG,    BUG,     BUG,     BUG,   DONE,     BUG}},
    [ASKED]      = {"asked",      {BUG,    BUG,     BUG,     BUG,   UNPLACED, BUG}},
    [DONE]       = {"done",       {BUG,    BUG,     BUG,     BUG,   BUG,      BUG}},
};
/* clang-format on */

static const char *const moves[MOVE_COUNT] = {"queue", "offer",   "start",
                                              "ask",   "release", "answer"};

void request_move(struct request *request, enum request_move move)
{
    const enum request_state next = states[request->state].after[move];

    if (next == BUG) {
        log_error("cannot %s a request that is %s", moves[move], states[request->state].name);
        log_flush(clock_now_ns() + 100 * MILLISECOND);
        abort();
    }
    request->state = next;
}
