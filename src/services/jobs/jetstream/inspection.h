/* inspection.h: what the streams and the account hold, and how they are set. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_INSPECTION_H
#define MW_SERVICES_JOBS_JETSTREAM_INSPECTION_H

#include "services/jobs/jetstream/stream_config.h"

struct findings {
    struct stream_config configs[STREAM_COUNT];
    struct amount held[STREAM_COUNT];
    int64_t account_bytes, account_limit; /* of all replicas together; a limit of 0 is none */
};

/* Of the last inspection that has succeeded; all 0 before that. */
extern struct findings findings;

/* One at a time. It mends the streams' settings on its way, and lifts the limits of each that has
 * no room for a message of the size in `wanted`, unless that is 0. `trouble` is NULL on success. */
void inspection_start(const int64_t wanted[STREAM_COUNT], void (*done)(const char *trouble));

/* Whether a stream may hold that much. Its last sixteenth is left for what other servers are
 * writing: NATS 2.9 lets a write pass max_bytes by a little, and then drops the oldest message. */
bool inspection_allows(const struct stream_config *config, struct amount total);

#endif
