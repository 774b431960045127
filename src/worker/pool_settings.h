/* pool_settings.h: the pool's settings, as the supervisor gave them to the template. */
#ifndef MW_WORKER_POOL_SETTINGS_H
#define MW_WORKER_POOL_SETTINGS_H

#include <stdint.h>

#include "base/buf.h"

/* Those that the runtime itself acts on; mw_setting has them all. */
struct pool_settings {
    char *pool;
    uint64_t generation;
    bool service;
    bool site;    /* it has a `web` */
    bool preload; /* as the settings say, until a worker becomes the template */
    bool strict_fork;
    size_t max_message;
    uint64_t max_memory;
    int64_t timeout_ns;
    int64_t close_timeout_ns;
    int fd; /* a service's listener or folder, the memory for Python's source, or -1 */
};

extern struct pool_settings pool_settings;

/* False after mw_boot_error. */
bool pool_settings_adopt(struct span encoded);

/* For a service at a reload, from its loop. False if nothing has changed. */
bool pool_settings_replace(struct span encoded);

#endif
