/* streams.c: create the streams and consumers, and keep trying. One that exists is left as it is,
 * so operators may tune it. Runs in the bridge. */
#include "nats/streams.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/util.h"
#include "nats/catalog.h"
#include "nats/protocol.h"
#include "nats/settings.h"
#include "nats/subjects.h"

#define RETRY_S 1.0
#define RETRY_IF_ABSENT_S 10.0
#define CLUSTER_REPLICAS 3

struct stream_names streams;

static struct {
    bool has_queue, has_bucket, has_index;
    bool is_busy;
    bool is_unclustered;
    double retry_at;
    char *trouble;
    void (*on_progress)(void);
} setup;

void streams_open(void (*on_progress)(void))
{
    char *name = must(strdup(settings.prefix));

    setup.on_progress = on_progress;
    for (char *dot = strchr(name, '.'); dot != NULL; dot = strchr(dot, '.'))
        *dot = '_';
    streams = (struct stream_names){
        .queue = formatted("%s" JOBS_SUFFIX, name),
        .bucket = formatted("KV_%s" JOBS_SUFFIX, name),
        .index = formatted("%s" INDEX_SUFFIX, name),
        .entries = formatted("%s" INDEX_SUFFIX, settings.prefix),
        .key_prefix = formatted("$KV.%s" JOBS_SUFFIX ".", name),
        .ticket_prefix = formatted("%s" JOBS_SUFFIX ".", settings.prefix),
        .notices = formatted("%s" NOTICES_SUFFIX, settings.prefix),
    };
    free(name);
}

static void note_trouble(const struct response *response)
{
    const bool is_absent = response->code == JETSTREAM_ABSENT;

    if (setup.trouble == NULL || strcmp(setup.trouble, response->trouble) != 0)
        mw_log(NULL, is_absent ? MW_LOG_INFO : MW_LOG_WARNING, "no shared jobs for now: %s",
               response->trouble);
    free(setup.trouble);
    setup.trouble = must(strdup(response->trouble));
    setup.retry_at = steady_s() + (is_absent ? RETRY_IF_ABSENT_S : RETRY_S);
}

static void on_created(void *exists, const struct response *response)
{
    setup.is_busy = false;
    if (response->trouble == NULL || response->code == JETSTREAM_NAME_IN_USE) {
        *(bool *)exists = true;
        setup.on_progress();
    } else if (response->code == JETSTREAM_NOT_CLUSTERED && settings.job_replicas == 0 &&
               !setup.is_unclustered) {
        setup.is_unclustered = true;
    } else {
        note_trouble(response);
    }
    streams_prepare();
}

static void create_stream(const char *name, const char *subject_start, bool *exists)
{
    const bool is_queue = name == streams.queue, is_bucket = name == streams.bucket;
    const int64_t usual_replicas = setup.is_unclustered ? 1 : CLUSTER_REPLICAS;
    char *subject = formatted("%s%s", subject_start, is_queue || is_bucket ? ">" : "");

    setup.is_busy = true;
    /* A full stream refuses what is new, and never drops what it has acknowledged. */
    jetstream_ask(
        "STREAM.CREATE", name,
        MW_MAP({mw_text("name"), mw_text(name)}, {mw_text("subjects"), MW_ARRAY(mw_text(subject))},
               {mw_text("retention"), mw_text(is_queue ? "workqueue" : "limits")},
               {mw_text("max_msgs_per_subject"), mw_int(is_bucket ? 1 : -1)},
               {mw_text("discard"), mw_text("new")}, {mw_text("storage"), mw_text("file")},
               {mw_text("num_replicas"),
                mw_int(settings.job_replicas > 0 ? settings.job_replicas : usual_replicas)}),
        on_created, exists);
    free(subject);
}

/* A delayed job is a delivery that is not yet acknowledged, and each delay is one more delivery; so
 * JetStream limits neither. The cap is in the job's record, where passing it can fail the job. */
static void create_consumer(struct pool *pool)
{
    char *durable = subject_word(pool->name);
    char *subject = formatted("%s%s", streams.ticket_prefix, durable);
    char *name = formatted("%s.%s", streams.queue, durable);

    setup.is_busy = true;
    jetstream_ask("CONSUMER.DURABLE.CREATE", name,
                  MW_MAP({mw_text("stream_name"), mw_text(streams.queue)},
                         {mw_text("config"), MW_MAP({mw_text("durable_name"), mw_text(durable)},
                                                    {mw_text("filter_subject"), mw_text(subject)},
                                                    {mw_text("ack_policy"), mw_text("explicit")},
                                                    {mw_text("ack_wait"),
                                                     mw_int((int64_t)(settings.job_lease_s * 1e9))},
                                                    {mw_text("max_ack_pending"), mw_int(-1)},
                                                    {mw_text("max_waiting"), mw_int(4096)})}),
                  on_created, &pool->has_consumer);
    free(name);
    free(subject);
    free(durable);
}

static struct pool *pool_without_consumer(void)
{
    struct pool *pool = catalog.pools;

    while (pool != NULL && (pool->has_consumer || pool->heaviest == 0))
        pool = pool->hh.next;
    return pool;
}

void streams_prepare(void)
{
    struct pool *pool = pool_without_consumer();

    if (setup.is_busy || !link_is_up() || steady_s() < setup.retry_at)
        return;
    if (!setup.has_bucket) {
        create_stream(streams.bucket, streams.key_prefix, &setup.has_bucket);
    } else if (!setup.has_index) {
        create_stream(streams.index, streams.entries, &setup.has_index);
    } else if (!setup.has_queue) {
        create_stream(streams.queue, streams.ticket_prefix, &setup.has_queue);
    } else if (pool != NULL) {
        create_consumer(pool);
    } else if (setup.trouble != NULL) {
        mw_log(NULL, MW_LOG_INFO, "shared jobs are available");
        free(setup.trouble);
        setup.trouble = NULL;
    }
}

void streams_doubt(void)
{
    setup.has_queue = setup.has_bucket = setup.has_index = setup.is_unclustered = false;
    setup.retry_at = 0;
    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next)
        pool->has_consumer = false;
}

void streams_observe(const struct response *response)
{
    if (response->code == JETSTREAM_NO_STREAM || response->code == JETSTREAM_ABSENT)
        streams_doubt();
}

const char *streams_trouble(void)
{
    return setup.has_bucket && setup.has_index && setup.has_queue ? NULL : setup.trouble;
}
