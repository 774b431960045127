/* stream_config.h: what a stream's settings mean for the jobs in it. Operators may make the streams
 * themselves, or change them at any time. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_STREAM_CONFIG_H
#define MW_SERVICES_JOBS_JETSTREAM_STREAM_CONFIG_H

#include "services/jobs/jetstream/streams.h"

struct amount {
    int64_t messages, bytes;
};

/* In each limit, 0 is none. */
struct stream_config {
    struct amount limit;    /* the operator's, which holds for new jobs */
    struct amount enforced; /* by JetStream, for every write: the same, until that is lifted */
    int64_t message_max;
    int64_t replicas;
    bool is_in_memory, denies_delete;
    const char *defect;   /* a setting that cannot be changed, and under which no job is safe */
    const char *weakness; /* one that the operator may have meant, but should know the cost of */
};

struct stream_config stream_config_read(enum stream_role role, msgpack_object config);

/* Each returns the settings as they should be, which last as long as `config` and `zone`, and adds
 * what differs, in words, to `changes`. The first is rid of all that would lose jobs. Under the
 * second, JetStream enforces no limit. */
msgpack_object stream_config_mend(enum stream_role role, msgpack_object config, msgpack_zone *zone,
                                  struct buf *changes);
msgpack_object stream_config_lift(enum stream_role role, msgpack_object config, msgpack_zone *zone,
                                  struct buf *changes);

#endif
