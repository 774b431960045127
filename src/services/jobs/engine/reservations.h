/* reservations.h: a worker that is kept for a job while the driver stores that the job is running.
 */
#ifndef MW_SERVICES_JOBS_ENGINE_RESERVATIONS_H
#define MW_SERVICES_JOBS_ENGINE_RESERVATIONS_H

#include "services/jobs/engine/scheduler.h"

/* A zeroed one is none. */
struct reservation {
    struct slot slot; /* which the driver takes */
    uint64_t call;    /* the router's name for it, until its job has started */
    int64_t granted_ns, held_ns;
    int64_t pause_ms; /* after a refusal, before the next try */
    bool was_paced;   /* as it was asked for */
    void (*done)(struct reservation *reservation, bool is_granted);
};

/* For a job of its slot's method. `done` runs once, perhaps at once, with no limit on the wait; a
 * refusal has returned the slot. */
void reservation_ask(struct reservation *reservation,
                     void (*done)(struct reservation *reservation, bool is_granted));

/* Ends the wait for `done`, as a rule with a refusal. */
void reservation_withdraw(const struct reservation *reservation);

/* What the job that is being sent is to name; 0 if there is none. */
uint64_t reservation_use(struct reservation *reservation);

/* That job has started; or it has found no worker. */
void reservation_note_start(struct reservation *reservation);
void reservation_note_miss(const struct reservation *reservation);

/* Frees its slot, and its worker if no job has taken that. */
void reservation_release(struct reservation *reservation);

/* Whether some are likely to be granted in a moment. */
bool reservations_come_shortly(void);

#endif
