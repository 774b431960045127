/* adoption.c: survey the other pools' entries for a job of ours, and if there is one, pull from
 * that pool's consumer too. Entries are never moved, which could not be done in one step; and a
 * survey only reads, so it does not disturb the servers that have that pool. Runs in the bridge. */
#include "services/jobs/jetstream/adoption.h"

#include "base/alloc.h"
#include "services/jobs/engine/values.h"
#include "services/jobs/jetstream/bucket.h"
#include "services/jobs/jetstream/lost.h"
#include "services/jobs/jetstream/passed.h"
#include "services/nats/settings.h"

#define GAP_NS (2 * SECOND)
#define ROUND_NS SECOND

enum {
    READS_PER_SURVEY = 500, /* for each pool; the next survey goes on from there */
    OTHER_POOLS_MAX = 1024,
    PASSES_PER_ROUND = 100,
    PASSES_BEFORE_REST = 32,
    FREE_PASSES = 3, /* by which most have reached a server that can run them, if one has room */
};

static struct {
    bool is_under_way;
    int64_t due_ns;
    struct consumer *consumer; /* whose entries are being read */
    int reads;
    int64_t round; /* of the entry in hand */
} survey;

static void read_next(void);

static void go_to(struct consumer *consumer)
{
    while (consumer != NULL && (consumer->pool != NULL || !consumer->has_entries))
        consumer = consumer->hh.next;
    survey.consumer = consumer;
    survey.reads = 0;
    survey.is_under_way = consumer != NULL;
    survey.due_ns = clock_now_ns() + GAP_NS;
    if (consumer != NULL)
        read_next();
}

static void on_removed(void *context UNUSED, const struct response *response UNUSED)
{
}

/* No server may ever pull it, to find that its job is lost or has ended. */
static void tend_foreign(const struct record *record)
{
    const int64_t ended_for_ms = job_now_ms() - record->job.ended;

    lost_consider(record, false);
    if (job_has_ended(&record->job) && record->round == survey.round &&
        ended_for_ms > (int64_t)(settings.job_lease_s * SECOND_MS))
        jetstream_delete(streams.queue, survey.consumer->surveyed, on_removed, NULL);
}

static void on_record(void *context UNUSED, const struct record *record, const char *trouble UNUSED)
{
    const struct method *method = record != NULL ? catalog_method(record->job.method) : NULL;
    struct consumer *consumer = survey.consumer;

    if (record != NULL && method == NULL)
        tend_foreign(record);
    if (method != NULL)
        consumer->last_found = MAX(consumer->last_found, consumer->surveyed);
    if (method != NULL && consumer->pool == NULL) {
        mw_log(NULL, MW_LOG_DEBUG, "pool %s takes up jobs that were queued for %s",
               method->pool->name, consumer->name);
        consumer->pool = method->pool;
        streams_prepare();
        queue_pull();
    }
    read_next();
}

static void on_entry(void *context UNUSED, const struct response *response)
{
    struct consumer *consumer = survey.consumer;
    struct buf body = {0};
    char id[JOB_ID_MAX + 1];

    consumer->surveyed = jetstream_take_message(response, &body); /* at the end, 0 again */
    if (consumer->surveyed == 0)
        go_to(consumer->hh.next);
    else if (entry_decode(buf_span(&body), id, "round", &survey.round) == FORMAT_VERSION &&
             id[0] != '\0')
        bucket_read(id, on_record, NULL);
    else
        read_next();
    buf_release(&body);
}

static void read_next(void)
{
    const struct consumer *consumer = survey.consumer;

    if (consumer->is_own || survey.reads++ == READS_PER_SURVEY) {
        go_to(consumer->hh.next);
        return;
    }

    char *subject = xasprintf("%s%s", streams.queue_prefix, consumer->name);
    jetstream_read_from(streams.queue, subject, consumer->surveyed + 1, on_entry, NULL);
    free(subject);
}

static void note_subject(msgpack_object key)
{
    const size_t prefix_size = strlen(streams.queue_prefix);
    char *subject = xmemdup(string_of(key).data, string_of(key).size);
    const char *name = subject + MIN(prefix_size, strlen(subject));

    if (name[0] != '\0' && strchr(name, '.') == NULL &&
        (consumer_find(name) != NULL ||
         HASH_COUNT(streams.consumers) < HASH_COUNT(catalog.pools) + OTHER_POOLS_MAX))
        consumer_get(name)->has_entries = true;
    free(subject);
}

static void on_subjects(void *context UNUSED, const struct response *response)
{
    const msgpack_object subjects = mw_member(mw_member(response->body, "state"), "subjects");

    if (response->trouble != NULL) {
        go_to(NULL);
        return;
    }
    for (struct consumer *each = streams.consumers; each != NULL; each = each->hh.next)
        each->has_entries = false;
    for (uint32_t i = 0; subjects.type == MSGPACK_OBJECT_MAP && i < subjects.via.map.size; i++)
        note_subject(subjects.via.map.ptr[i].key);
    for (struct consumer *each = streams.consumers; each != NULL; each = each->hh.next)
        if (!each->is_own && !each->has_entries)
            each->pool = NULL;
    go_to(streams.consumers);
}

void adoption_tend(void)
{
    if (survey.is_under_way || clock_now_ns() < survey.due_ns || !streams_are_there())
        return;
    survey.is_under_way = true;
    jetstream_ask("STREAM.INFO", streams.queue, MW_MAP({mw_text("subjects_filter"), mw_text(">")}),
                  on_subjects, NULL);
}

/* A server that only passes jobs on is quicker than any that runs them, and would soon have put off
 * a whole backlog. So it keeps out of the way for as long as the others are faster than the rounds.
 */
static void yield_to_others(const struct queue_entry *entry, int64_t now_ns)
{
    struct consumer *consumer = entry->consumer;
    const int64_t rest_ns =
        MIN(entry->taken_by_others, PASSES_PER_ROUND) * (ROUND_NS / PASSES_PER_ROUND);

    if (++consumer->passes > PASSES_BEFORE_REST)
        consumer->rests_until_ns =
            MIN(MAX(consumer->rests_until_ns, now_ns) + rest_ns, now_ns + ROUND_NS);
}

/* JetStream deals out what has been given back ahead of all that is newer. So entries come back in
 * rounds of a bounded size, or a crowd of them would keep the pool's other jobs from ever coming.
 */
int64_t adoption_pass(const struct queue_entry *entry, const struct record *record)
{
    struct consumer *consumer = entry->consumer;
    const int64_t now_ns = clock_now_ns();

    lost_consider(record, true);
    yield_to_others(entry, now_ns);
    /* Until the last job that a survey has found has come, those before it must be passed over. */
    if (!consumer->is_own && entry->place > consumer->last_found)
        consumer->pool = NULL;
    if (entry->deliveries <= FREE_PASSES)
        return ROUND_NS / MILLISECOND;
    consumer->passed_until_ns =
        MAX(consumer->passed_until_ns, now_ns + ROUND_NS / 2) + ROUND_NS / PASSES_PER_ROUND;

    const int64_t delay_ms =
        ((consumer->passed_until_ns / ROUND_NS + 1) * ROUND_NS - now_ns) / MILLISECOND;
    passed_note(&record->job, delay_ms);
    return delay_ms;
}
