/* stuck.h: a worker's own word on a site's request that is at fault. The router can blame only code
 * that holds the loop; the worker knows what a request awaits, and which thread works for it. */
#ifndef MW_CHANNEL_STUCK_H
#define MW_CHANNEL_STUCK_H

#include "channel/records.h"
#include "wire/message.h"

enum {
    STUCK_META_MAX = 3 * 1024,
    STUCK_STACK_MAX = 64 * 1024,
};

struct stuck_request {
    char id[REQUEST_ID_SIZE];
    char method[METHOD_NAME_MAX + 1];
    int64_t ran_ns, limit_ns;
    uint32_t in_thread; /* true or false */
    uint32_t meta_size; /* 0 if it does not fit */
    char meta[STUCK_META_MAX];
};

#endif
