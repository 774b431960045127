/* watch.h: for --watch: reloads when a pool's modules or Python files change. */
#ifndef MW_SUPERVISOR_WATCH_H
#define MW_SUPERVISOR_WATCH_H

#include <stdbool.h>

/* False after logging why. */
bool watch_start(void);

/* Adds the folders that the present settings name. Does nothing unless it was started. */
void watch_refresh(void);
void watch_finish(void);

#endif
