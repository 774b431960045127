/* disk.h: keep the store within the room that its disk has. All of these work within a batch. */
#ifndef MW_SERVICES_JOBS_SQLITE_DISK_H
#define MW_SERVICES_JOBS_SQLITE_DISK_H

#include <stdbool.h>
#include <stddef.h>

/* At its start. */
void disk_measure(void);

/* Whether large transactions should be avoided. */
bool disk_is_short(void);

/* Counts a new job in, or returns why the disk has no room for it. */
const char *disk_admit(size_t bytes);

#endif
