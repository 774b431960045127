/* settings.h: what the bridge's listener says. Read once, as the module loads. */
#ifndef MW_SERVICES_NATS_SETTINGS_H
#define MW_SERVICES_NATS_SETTINGS_H

#include <mwpool/worker.h>

struct settings {
    msgpack_object all;
    char *endpoint;
    char *prefix;
    char **allow, **events; /* globs, ending in NULL */
    double job_lease_s, job_keep_s;
    int64_t job_replicas; /* 0 leaves it to the bridge */
};

extern struct settings settings;

bool settings_load(void);

/* Why a NATS caller may not call `method`; NULL if it may. */
const char *settings_denial(const char *method);

#endif
