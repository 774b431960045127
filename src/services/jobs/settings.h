/* settings.h: the store's settings. */
#ifndef MW_SERVICES_JOBS_SETTINGS_H
#define MW_SERVICES_JOBS_SETTINGS_H

#include <mwpool/worker.h>

struct settings {
    char *path;      /* of the database */
    char *lock_path; /* of the file whose lock says which store owns it */
    int64_t keep_ms;
    int64_t max_size;
    msgpack_object_array events; /* globs */
};

extern struct settings settings;

/* From the pool's `config`. False after mw_boot_error. */
bool settings_read(void);

#endif
