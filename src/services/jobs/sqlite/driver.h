/* driver.h: the job engine's driver for SQLite. */
#ifndef MW_SERVICES_JOBS_SQLITE_DRIVER_H
#define MW_SERVICES_JOBS_SQLITE_DRIVER_H

#include <stdbool.h>

/* Asks the router if the catalog is too old. False if it is so still. */
bool driver_refresh_catalog(void);

/* The next use of the catalog asks the router first. */
void driver_expire_catalog(void);

#endif
