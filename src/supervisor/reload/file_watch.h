/* file_watch.h: for --watch: reloads when the settings file, a module or a Python file changes. */
#ifndef MW_SUPERVISOR_RELOAD_FILE_WATCH_H
#define MW_SUPERVISOR_RELOAD_FILE_WATCH_H

#include <stdbool.h>

struct config;

/* False after logging why. */
bool file_watch_start(void);

/* Turns to the code that these settings name, before it is loaded. If it then fails to boot, it is
 * still the code whose mending is worth a reload. Does nothing unless it was started. */
void file_watch_follow(const struct config *config);
void file_watch_finish(void);

#endif
