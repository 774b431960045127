/* brief.h: the pool's settings, as the supervisor gave them to the template. */
#ifndef MW_WORKER_BRIEF_H
#define MW_WORKER_BRIEF_H

#include <stdint.h>

#include "base/buf.h"

/* Those that the runtime itself acts on; mw_setting has them all. */
struct brief {
    char *pool;
    uint64_t generation;
    bool service;
    bool preload; /* as the settings say, until a worker becomes the template */
    bool strict_fork;
    size_t max_message;
    uint64_t max_memory;
    int64_t timeout_ns;
    int64_t close_timeout_ns;
    int fd; /* a service's listener, the memory for Python's source, or -1 */
};

extern struct brief brief;

/* False after mw_boot_error. */
bool brief_adopt(struct span encoded);

/* For a service at a reload, from its loop. False if nothing has changed. */
bool brief_replace(struct span encoded);

#endif
