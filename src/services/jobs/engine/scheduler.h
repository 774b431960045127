/* scheduler.h: the choice of what starts next: the oldest job whose method has room in its pool.
 * It is pure, but for reading the catalog. No step costs more than the logarithm of the number of
 * methods, times the number of pools. */
#ifndef MW_SERVICES_JOBS_ENGINE_SCHEDULER_H
#define MW_SERVICES_JOBS_ENGINE_SCHEDULER_H

#include "services/common/catalog.h"

/* The room that one attempt takes. A zeroed one is none. */
struct slot {
    struct backlog *backlog;
    struct slot_group *group;
    bool is_pacing; /* it waits for its method's rate, and takes no room in the group yet */
    int64_t share;  /* of one of the group's slots, which the jobs of a batch take together */
};

/* In `pool`; or if that is NULL, in the method's own. */
struct slot scheduler_take(const char *method, const struct pool *pool);
void scheduler_return(struct slot *slot);

/* A worker has been found for it. */
void scheduler_seat(struct slot *slot);

/* Of its method, whose name lasts for ever. One that is paced has a rate, or is throttled. One that
 * sends ahead needs no reservation: its jobs start in a moment, and are safe to run again. */
const char *scheduler_method(struct slot slot);
void scheduler_set_paced(struct slot slot, bool is_paced);
bool scheduler_is_paced(struct slot slot);
bool scheduler_sends_ahead(struct slot slot);

/* How its attempt went. If `resume_ns` is not 0, the method starts nothing until then. */
void scheduler_report(struct slot slot, bool was_quick, int64_t resume_ns);
bool scheduler_is_quick(struct slot slot);

/* For a driver that is dealt its jobs pool by pool: what is left of POOL_FULL. */
int64_t scheduler_room(const struct pool *pool);

/* ---- For a driver that can take any job. Positions grow with each submit, from 1. ---- */

/* A job may start. Nothing need be said when one leaves the queue. */
void scheduler_note_queued(const char *method, int64_t position);

/* The method to start a job of, or NULL, and where its oldest was last known to be. Take a slot for
 * that one if it is still queued, and in any case say which comes after it; 0 for none. */
const char *scheduler_next(int64_t now_ns, int64_t *position);
void scheduler_set_oldest(const char *method, int64_t position);

bool scheduler_has_queued(void);

/* When a pause ends, or NEVER. */
int64_t scheduler_resume_ns(void);

#endif
