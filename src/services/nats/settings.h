/* settings.h: what the bridge's listener says. A reload changes all but the endpoint. */
#ifndef MW_SERVICES_NATS_SETTINGS_H
#define MW_SERVICES_NATS_SETTINGS_H

#include <stdint.h>

#include "base/buf.h"

struct settings {
    struct buf encoded; /* all of them, as src/config/bridge.c packs them */
    char *prefix;       /* the only one that other threads may read */
    double job_lease_s, job_keep_s;
    int64_t job_replicas; /* 0 leaves it to the bridge */
};

extern struct settings settings;

/* In the template. False after mw_boot_error, as for credentials that cannot be used. */
bool settings_load(void);

/* Takes the values that a reload has brought. */
void settings_update(void);

#endif
