/* memory.h: keeps the server from running out of memory, by retiring the workers that have grown.
 */
#ifndef MW_SUPERVISOR_WATCHDOG_MEMORY_H
#define MW_SUPERVISOR_WATCHDOG_MEMORY_H

#include "supervisor/model.h"

void memory_start(void);
void memory_stop(void);

/* For each of the watchdog's scans. With little room left, it also looks between them. */
void memory_look(void *unused);

/* Whether so much more could be taken without a shortage, as of the last look. */
bool memory_has_room_for(int64_t bytes);

#endif
