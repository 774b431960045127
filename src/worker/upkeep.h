/* upkeep.h: a worker's care of itself: memory figures, recycling, and orphans. It follows activity,
 * and dies down when there is none. */
#ifndef MW_WORKER_UPKEEP_H
#define MW_WORKER_UPKEEP_H

#include <stdbool.h>
#include <stdint.h>

/* `max_requests` is 0 for never. `loaded_bytes` do not count against max_memory. */
void upkeep_start(uint64_t max_requests, uint64_t loaded_bytes);
void upkeep_note_activity(void);

/* Tells the supervisor that this worker writes what a load reads. Once it has served, that is also
 * found out here. */
void upkeep_report_state(void);

/* While its successor loads, it looks for that after every piece of work. */
void upkeep_watch_state(bool closely);

#endif
