/* streams.c: find or create the streams and consumers, and keep trying. Runs in the bridge.
 *
 * Each is looked up first. Operators may have tuned it; and in a cluster, creating what exists
 * rewrites its assignment, over which some versions of NATS lose the copy on a node that is down.
 */
#include "services/jobs/jetstream/streams.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "services/jobs/engine/values.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"
#include "services/nats/subjects.h"

#define RETRY_NS SECOND
#define RETRY_IF_ABSENT_NS (10 * SECOND)
#define REFUSAL_GRACE_NS (5 * SECOND) /* long enough for the retry to be refused too */
#define CLUSTER_REPLICAS 3

struct streams streams;

struct stream {
    const char *name, *subject_start;
    bool exists;
};

static struct {
    struct stream needed[STREAM_COUNT];
    bool is_busy;
    bool is_unclustered;
    int64_t retry_ns, refused_until_ns;
    uint64_t catalog_version; /* that the consumers follow */
    char *trouble;
    bool may_lack_jetstream; /* for all that says */
    bool has_found_any;
    void (*on_progress)(void);
} setup;

void streams_open(void (*on_progress)(void))
{
    char *name = xstrdup(settings.prefix);

    setup.on_progress = on_progress;
    for (char *dot = strchr(name, '.'); dot != NULL; dot = strchr(dot, '.'))
        *dot = '_';
    streams = (struct streams){
        .queue = xasprintf("%s" JOBS_SUFFIX, name),
        .bucket = xasprintf("KV_%s" JOBS_SUFFIX, name),
        .index = xasprintf("%s" INDEX_SUFFIX, name),
        .entries = xasprintf("%s" INDEX_SUFFIX, settings.prefix),
        .key_prefix = xasprintf("$KV.%s" JOBS_SUFFIX ".", name),
        .queue_prefix = xasprintf("%s" JOBS_SUFFIX ".", settings.prefix),
        .notices = xasprintf("%s" NOTICES_SUFFIX, settings.prefix),
    };
    setup.needed[STREAM_BUCKET] = (struct stream){streams.bucket, streams.key_prefix};
    setup.needed[STREAM_INDEX] = (struct stream){streams.index, streams.entries};
    setup.needed[STREAM_QUEUE] = (struct stream){streams.queue, streams.queue_prefix};
    free(name);
}

const char *streams_name(enum stream_role role)
{
    return setup.needed[role].name;
}

struct consumer *consumer_find(const char *name)
{
    struct consumer *consumer;

    HASH_FIND_STR(streams.consumers, name, consumer);
    return consumer;
}

struct consumer *consumer_get(const char *name)
{
    struct consumer *consumer = consumer_find(name);

    if (consumer == NULL) {
        consumer = xcalloc(1, sizeof(*consumer));
        consumer->name = xstrdup(name);
        HASH_ADD_STR(streams.consumers, name, consumer);
    }
    return consumer;
}

/* What was adopted is surveyed afresh. */
static void follow_catalog(void)
{
    if (setup.catalog_version == catalog.version)
        return;
    setup.catalog_version = catalog.version;
    for (struct consumer *each = streams.consumers; each != NULL; each = each->hh.next) {
        each->is_own = false;
        each->pool = NULL;
        each->surveyed = each->last_found = 0;
    }
    for (const struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next) {
        char *name = subject_word(pool->name);
        struct consumer *consumer = consumer_get(name);

        consumer->is_own = pool->heaviest > 0;
        consumer->pool = consumer->is_own ? pool : NULL;
        free(name);
    }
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
    setup.trouble = xstrdup(response->trouble);
    setup.may_lack_jetstream = is_absent || is_silent || response->code == JETSTREAM_NOT_ENABLED ||
                               response->code == JETSTREAM_NOT_FOR_ACCOUNT;
    setup.retry_ns = clock_now_ns() + (is_absent ? RETRY_IF_ABSENT_NS : RETRY_NS);
    setup.refused_until_ns = is_silent ? 0 : setup.retry_ns + REFUSAL_GRACE_NS;
}

static void conclude(void *exists, const struct response *response)
{
    setup.is_busy = false;
    if (response->trouble == NULL || response->code == JETSTREAM_NAME_IN_USE) {
        *(bool *)exists = setup.has_found_any = true;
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
    char *subject = xasprintf("%s%s", stream->subject_start, is_queue || is_bucket ? ">" : "");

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
    for (uint32_t i = 0; i < wanted.size; i++) /* whose keys are literals */
        if (!msgpack_object_equal(mw_member(map, wanted.ptr[i].key.via.str.ptr), wanted.ptr[i].val))
            return false;
    return true;
}

/* To create a consumer that exists is to update it, which is how a new `job_lease` takes effect.
 * A delayed job is a delivery that is not yet acknowledged, and each delay is one more delivery; so
 * JetStream limits neither. The cap is in the job's record, where passing it can fail the job. */
static void settle_consumer(struct consumer *consumer, const struct response *info)
{
    char *subject = xasprintf("%s%s", streams.queue_prefix, consumer->name);
    char *name = xasprintf("%s.%s", streams.queue, consumer->name);
    const msgpack_object config = MW_MAP(
        {mw_text("durable_name"), mw_text(consumer->name)},
        {mw_text("filter_subject"), mw_text(subject)}, {mw_text("ack_policy"), mw_text("explicit")},
        {mw_text("ack_wait"), mw_int((int64_t)(settings.job_lease_s * 1e9))},
        {mw_text("max_ack_pending"), mw_int(-1)}, {mw_text("max_deliver"), mw_int(-1)},
        {mw_text("max_waiting"), mw_int(4096)});

    if (has_members(mw_member(info->body, "config"), config.via.map))
        conclude(&consumer->exists, info);
    else
        jetstream_ask(
            "CONSUMER.DURABLE.CREATE", name,
            MW_MAP({mw_text("stream_name"), mw_text(streams.queue)}, {mw_text("config"), config}),
            conclude, &consumer->exists);
    free(name);
    free(subject);
}

static void on_consumer_info(void *context, const struct response *response)
{
    struct consumer *consumer = context;

    streams_observe(response);
    if (response->trouble == NULL || response->code == JETSTREAM_NO_CONSUMER)
        settle_consumer(consumer, response);
    else
        conclude(&consumer->exists, response);
}

static void look_up_consumer(struct consumer *consumer)
{
    char *name = xasprintf("%s.%s", streams.queue, consumer->name);

    jetstream_look_up("CONSUMER", name, on_consumer_info, consumer);
    free(name);
}

static struct stream *stream_in_doubt(void)
{
    for (size_t i = 0; i < COUNT_OF(setup.needed); i++)
        if (!setup.needed[i].exists)
            return &setup.needed[i];
    return NULL;
}

bool streams_are_there(void)
{
    return stream_in_doubt() == NULL;
}

static struct consumer *consumer_in_doubt(void)
{
    struct consumer *consumer = streams.consumers;

    while (consumer != NULL && (consumer->exists || consumer->pool == NULL))
        consumer = consumer->hh.next;
    return consumer;
}

void streams_prepare(void)
{
    follow_catalog();

    struct stream *stream = stream_in_doubt();
    struct consumer *consumer = consumer_in_doubt();
    if (setup.is_busy || !link_is_up() || clock_now_ns() < setup.retry_ns)
        return;
    setup.is_busy = stream != NULL || consumer != NULL;
    if (stream != NULL) {
        jetstream_look_up("STREAM", stream->name, on_stream_info, stream);
    } else if (consumer != NULL) {
        look_up_consumer(consumer);
    } else if (setup.trouble != NULL) {
        mw_log(NULL, MW_LOG_INFO, "shared jobs are available");
        free(setup.trouble);
        setup.trouble = NULL;
    }
}

void streams_doubt(void)
{
    setup.is_unclustered = false;
    setup.retry_ns = 0;
    for (size_t i = 0; i < COUNT_OF(setup.needed); i++)
        setup.needed[i].exists = false;
    for (struct consumer *each = streams.consumers; each != NULL; each = each->hh.next)
        each->exists = false;
}

void streams_observe(const struct response *response)
{
    if (response->code == JETSTREAM_NO_STREAM || response->code == JETSTREAM_ABSENT)
        streams_doubt();
}

const char *streams_trouble(void)
{
    return stream_in_doubt() != NULL && clock_now_ns() < setup.refused_until_ns ? setup.trouble
                                                                                : NULL;
}

const char *streams_failure(void)
{
    return setup.may_lack_jetstream && !setup.has_found_any ? NULL : setup.trouble;
}
