/* streams.c: find or create the streams and consumers, and keep trying. Runs in the bridge.
 *
 * Each is looked up first. Operators may have tuned it; and in a cluster, creating what exists
 * rewrites its assignment, over which some versions of NATS lose the copy on a node that is down.
 */
#include "services/jobs/jetstream/streams.h"

#include <stdlib.h>

#include "services/common/clock.h"
#include "services/common/util.h"
#include "services/common/values.h"
#include "services/nats/catalog.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"
#include "services/nats/subjects.h"

#define RETRY_S 1.0
#define RETRY_IF_ABSENT_S 10.0
#define REFUSAL_GRACE_S 5.0 /* long enough for the retry to be refused too */
#define CLUSTER_REPLICAS 3

struct stream_names streams;

struct stream {
    const char *name, *subject_start;
    bool exists;
};

static struct {
    struct stream needed[3];
    bool is_busy;
    bool is_unclustered;
    double retry_at, refused_until;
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
    setup.needed[0] = (struct stream){streams.bucket, streams.key_prefix};
    setup.needed[1] = (struct stream){streams.index, streams.entries};
    setup.needed[2] = (struct stream){streams.queue, streams.ticket_prefix};
    free(name);
}

static void note_trouble(const struct response *response)
{
    const bool is_absent = response->code == JETSTREAM_ABSENT;
    const bool is_silent = response->code == JETSTREAM_SILENT;

    if (setup.trouble == NULL || strcmp(setup.trouble, response->trouble) != 0)
        mw_log(NULL, is_absent ? MW_LOG_INFO : MW_LOG_WARNING, "%s: %s",
               is_silent ? "cannot check the streams for shared jobs" : "no shared jobs for now",
               response->trouble);
    free(setup.trouble);
    setup.trouble = must(strdup(response->trouble));
    setup.retry_at = steady_s() + (is_absent ? RETRY_IF_ABSENT_S : RETRY_S);
    setup.refused_until = is_silent ? 0 : setup.retry_at + REFUSAL_GRACE_S;
}

static void conclude(void *exists, const struct response *response)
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

static void create_stream(struct stream *stream)
{
    const bool is_queue = stream->name == streams.queue, is_bucket = stream->name == streams.bucket;
    const int64_t usual_replicas = setup.is_unclustered ? 1 : CLUSTER_REPLICAS;
    char *subject = formatted("%s%s", stream->subject_start, is_queue || is_bucket ? ">" : "");

    /* A full stream refuses what is new, and never drops what it has acknowledged. */
    jetstream_ask(
        "STREAM.CREATE", stream->name,
        MW_MAP({mw_text("name"), mw_text(stream->name)},
               {mw_text("subjects"), MW_ARRAY(mw_text(subject))},
               {mw_text("retention"), mw_text(is_queue ? "workqueue" : "limits")},
               {mw_text("max_msgs_per_subject"), mw_int(is_bucket ? 1 : -1)},
               {mw_text("discard"), mw_text("new")}, {mw_text("storage"), mw_text("file")},
               {mw_text("num_replicas"),
                mw_int(settings.job_replicas > 0 ? settings.job_replicas : usual_replicas)}),
        conclude, &stream->exists);
    free(subject);
}

static void on_stream_info(void *context, const struct response *response)
{
    struct stream *stream = context;

    if (response->code == JETSTREAM_NO_STREAM)
        create_stream(stream);
    else
        conclude(&stream->exists, response);
}

static bool has_members(msgpack_object map, msgpack_object_map wanted)
{
    bool has_all = true;

    for (uint32_t i = 0; i < wanted.size && has_all; i++) {
        char *key = must(text_of(wanted.ptr[i].key));

        has_all = values_are_same(mw_member(map, key), wanted.ptr[i].val);
        free(key);
    }
    return has_all;
}

/* To create a consumer that exists is to update it, which is how a new `job_lease` takes effect.
 * A delayed job is a delivery that is not yet acknowledged, and each delay is one more delivery; so
 * JetStream limits neither. The cap is in the job's record, where passing it can fail the job. */
static void settle_consumer(struct pool *pool, const struct response *info)
{
    char *durable = subject_word(pool->name);
    char *subject = formatted("%s%s", streams.ticket_prefix, durable);
    char *name = formatted("%s.%s", streams.queue, durable);
    const msgpack_object config = MW_MAP(
        {mw_text("durable_name"), mw_text(durable)}, {mw_text("filter_subject"), mw_text(subject)},
        {mw_text("ack_policy"), mw_text("explicit")},
        {mw_text("ack_wait"), mw_int((int64_t)(settings.job_lease_s * 1e9))},
        {mw_text("max_ack_pending"), mw_int(-1)}, {mw_text("max_deliver"), mw_int(-1)},
        {mw_text("max_waiting"), mw_int(4096)});

    if (has_members(mw_member(info->body, "config"), config.via.map))
        conclude(&pool->has_consumer, info);
    else
        jetstream_ask(
            "CONSUMER.DURABLE.CREATE", name,
            MW_MAP({mw_text("stream_name"), mw_text(streams.queue)}, {mw_text("config"), config}),
            conclude, &pool->has_consumer);
    free(name);
    free(subject);
    free(durable);
}

static void on_consumer_info(void *context, const struct response *response)
{
    struct pool *pool = context;

    streams_observe(response);
    if (response->trouble == NULL || response->code == JETSTREAM_NO_CONSUMER)
        settle_consumer(pool, response);
    else
        conclude(&pool->has_consumer, response);
}

static void look_up_consumer(struct pool *pool)
{
    char *durable = subject_word(pool->name);
    char *name = formatted("%s.%s", streams.queue, durable);

    jetstream_look_up("CONSUMER", name, on_consumer_info, pool);
    free(name);
    free(durable);
}

static struct stream *stream_in_doubt(void)
{
    for (size_t i = 0; i < COUNT_OF(setup.needed); i++)
        if (!setup.needed[i].exists)
            return &setup.needed[i];
    return NULL;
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
    struct stream *stream = stream_in_doubt();
    struct pool *pool = pool_without_consumer();

    if (setup.is_busy || !link_is_up() || steady_s() < setup.retry_at)
        return;
    setup.is_busy = stream != NULL || pool != NULL;
    if (stream != NULL) {
        jetstream_look_up("STREAM", stream->name, on_stream_info, stream);
    } else if (pool != NULL) {
        look_up_consumer(pool);
    } else if (setup.trouble != NULL) {
        mw_log(NULL, MW_LOG_INFO, "shared jobs are available");
        free(setup.trouble);
        setup.trouble = NULL;
    }
}

void streams_doubt(void)
{
    setup.is_unclustered = false;
    setup.retry_at = 0;
    for (size_t i = 0; i < COUNT_OF(setup.needed); i++)
        setup.needed[i].exists = false;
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
    return stream_in_doubt() != NULL && steady_s() < setup.refused_until ? setup.trouble : NULL;
}
