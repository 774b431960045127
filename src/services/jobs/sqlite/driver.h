/* driver.h: the job engine's driver for SQLite. */
#ifndef MW_SERVICES_JOBS_SQLITE_DRIVER_H
#define MW_SERVICES_JOBS_SQLITE_DRIVER_H

#include "base/buf.h"

/* Asks the router if the catalog is too old, or in any case if `afresh`. False if that fails. */
bool driver_refresh_catalog(bool afresh);

/* For waiting_open. */
bool driver_count_waiting(struct buf *out);

#endif
