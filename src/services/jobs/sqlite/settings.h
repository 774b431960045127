/* settings.h: the store's settings. A reload changes all but the path. */
#ifndef MW_SERVICES_JOBS_SQLITE_SETTINGS_H
#define MW_SERVICES_JOBS_SQLITE_SETTINGS_H

#include <mwpool/worker.h>

struct store_settings {
    char *path; /* of the database, for messages: folder.h leads to it */
    int64_t keep_ms;
    int64_t max_size;
    msgpack_object_array events; /* globs */
};

extern struct store_settings store_settings;

/* From the pool's `config`. False after mw_boot_error. */
bool store_settings_load(void);
void store_settings_update(void);

#endif
