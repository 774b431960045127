/* stop.h: the phases of a stop, each with a deadline. */
#ifndef MW_SUPERVISOR_STOP_H
#define MW_SUPERVISOR_STOP_H

/* Does nothing if a stop is under way. */
void stop_begin(int exit_status);

/* For a second signal: kills the workers and templates without waiting for anything. */
void stop_at_once(void);

void stop_router_is_quiet(void);

/* Moves to the next phase when this one is over or overdue. */
void stop_advance(void);

#endif
