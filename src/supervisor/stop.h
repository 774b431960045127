/* stop.h: the phases of a stop, each with a deadline. */
#ifndef MW_SUPERVISOR_STOP_H
#define MW_SUPERVISOR_STOP_H

#include "channel/router_link.h"

/* Does nothing if a stop is under way. */
void stop_begin(int exit_status);

/* For a second signal: kills the workers and templates without waiting for anything. */
void stop_at_once(void);

/* There is nobody left to answer: the loop ends, and the last sweep kills all that there is. */
void stop_dead(int exit_status);

/* What the router reports. `awaited` is NULL if its report was garbled. */
void stop_router_awaits(const struct awaited *awaited);
void stop_router_is_quiet(void);

/* Moves to the next phase when this one is over or overdue. */
void stop_advance(void);

#endif
