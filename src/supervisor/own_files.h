/* own_files.h: the files by which other programs follow the server: its pid file and its logs. */
#ifndef MW_SUPERVISOR_OWN_FILES_H
#define MW_SUPERVISOR_OWN_FILES_H

#include <stdbool.h>

/* Once the state folder is ours, and before privileges go. False after logging why. */
bool own_files_open(void);

/* Again, after a rotation. If that fails it is logged, and the old file serves on. */
bool own_files_open_log(void);

void own_files_close(void);

#endif
