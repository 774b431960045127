/* engine.h: the life of the job engine in a service's worker: the store's, or a bridge's. */
#ifndef MW_SERVICES_JOBS_ENGINE_ENGINE_H
#define MW_SERVICES_JOBS_ENGINE_ENGINE_H

#include <stdbool.h>

/* As the module loads: declares the job.* methods. This and the next fail after mw_boot_error. */
bool engine_load(void);
bool engine_open(void);

/* No job is started from now on, and those who wait for one that is not in hand are sent away. */
void engine_stop(void);
bool engine_has_stopped(void);

/* Whether that is because the whole server stops, in good order. */
bool engine_server_stops(void);

#endif
