/* loop.h: a worker's one event loop, which mw_host_turn turns. */
#ifndef MW_WORKER_LOOP_H
#define MW_WORKER_LOOP_H

#include <stdbool.h>

/* False after mw_boot_error. */
bool loop_create(void);

/* Lets go of the requests and calls in hand, and runs their callbacks for the last time. */
void loop_finish(void);

/* Accepts a loop that was never made. */
void loop_destroy(void);

#endif
