/* queue.c: add, pull and acknowledge the work queue's entries. Runs in the bridge. */
#include "services/jobs/jetstream/queue.h"

#include <ev.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "services/jobs/engine/engine.h"
#include "services/jobs/engine/scheduler.h"
#include "services/jobs/jetstream/room.h"
#include "services/nats/group.h"
#include "services/nats/settings.h"
#include "services/nats/subjects.h"
#include "services/nats/unique.h"

#define PULL_NS (2 * SECOND)
#define PULL_MARGIN_NS (20 * MILLISECOND)
#define SILENT_PULLS_MAX 2
#define BATCH_MAX 256
#define HELD_MAX 4096
#define RECEIPT_PREFIX "$JS.ACK."
#define RECEIPT_WORDS 9

static struct {
    char *inbox;
    void (*receiver)(struct queue_entry *entry);
    ev_timer expiry;
    int64_t held;
} queue;

/* $JS.ACK.[DOMAIN.ACCOUNT.]STREAM.CONSUMER.DELIVERIES.PLACE.DELIVERY and two more numbers. */
static void read_receipt(struct queue_entry *entry)
{
    const char *at = entry->receipt;
    char *end = NULL;
    int words = 1;

    for (const char *dot = strchr(at, '.'); dot != NULL; dot = strchr(dot + 1, '.'))
        words++;
    if (words < RECEIPT_WORDS)
        return;
    for (int skipped = words == RECEIPT_WORDS ? 4 : 6; skipped > 0; skipped--)
        at += strcspn(at, ".") + 1;
    entry->deliveries = strtoll(at, &end, 10);
    entry->place = *end == '.' ? strtoll(end + 1, &end, 10) : 0;

    const int64_t delivery = *end == '.' ? strtoll(end + 1, NULL, 10) : 0;
    if (delivery > entry->consumer->last_delivery)
        entry->taken_by_others = delivery - entry->consumer->last_delivery - 1;
    entry->consumer->last_delivery = MAX(delivery, 0);
}

static void receive(natsMsg *message)
{
    const char *receipt = natsMsg_GetReply(message);
    const char *dot = strrchr(natsMsg_GetSubject(message), '.');
    const struct span body = {natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message)};
    struct queue_entry entry = {.consumer = dot != NULL ? consumer_find(dot + 1) : NULL};

    if (entry.consumer == NULL || natsMsg_IsNoResponders(message))
        return;
    entry.consumer->silent_pulls = 0;
    /* Anything else says that a pull has ended, which its timer knows too. */
    if (receipt == NULL || strncmp(receipt, RECEIPT_PREFIX, strlen(RECEIPT_PREFIX)) != 0)
        return;
    entry.consumer->asked = MAX(entry.consumer->asked - 1, 0);
    entry.receipt = xstrdup(receipt);
    queue.held++;
    read_receipt(&entry);
    if (entry_decode(body, entry.id, "round", &entry.round) > FORMAT_VERSION) {
        queue_pass_on(&entry);
    } else if (entry.id[0] != '\0') {
        queue.receiver(&entry);
    } else {
        mw_log(NULL, MW_LOG_WARNING, "dropping a message in %s that is no job", streams.queue);
        queue_finish(&entry);
    }
    queue_pull();
}

static void on_expiry(struct ev_loop *loop UNUSED, ev_timer *timer UNUSED, int events UNUSED)
{
    queue_pull();
}

void queue_open(void (*receiver)(struct queue_entry *entry))
{
    queue.receiver = receiver;
    queue.inbox = xasprintf("_INBOX.%s", unique_create().text);
    link_listen(xasprintf("%s.*", queue.inbox), receive);
    ev_init(&queue.expiry, on_expiry);
}

void queue_add(const struct record *record, response_callback *callback, void *context)
{
    const struct method *method = catalog_method(record->job.method);
    char *first_pool = xmemdup(record->pool.data, record->pool.size);
    char *word = subject_word(method != NULL ? method->pool->name : first_pool);
    char *subject = xasprintf("%s%s", streams.queue_prefix, word);
    char name[32];
    struct buf body = {0};

    (void)snprintf(name, sizeof(name), "%" PRIx64, (uint64_t)record->round);
    entry_encode(&body, record->job.id, "round", record->round);
    jetstream_send(&(struct publication){.subject = subject,
                                         .header = "Nats-Msg-Id",
                                         .header_text = name,
                                         .data = body.data,
                                         .size = body.size},
                   callback, context);
    buf_release(&body);
    free(subject);
    free(word);
    free(first_pool);
}

/* An entry does not say what its method is, so each is taken for the pool's heaviest. */
static int64_t entries_wanted(const struct consumer *consumer)
{
    const struct pool *pool = consumer->pool;

    if (pool == NULL || pool->heaviest == 0 || !consumer->exists || pool->has_backlog ||
        room_is_exhausted())
        return 0;

    const int64_t room = scheduler_room(pool) - consumer->unread * pool->heaviest;
    /* A pool that is held only by our own jobs has room again as soon as one ends. */
    if ((pool->load >= LOAD_BUSY || pool->has_left) && room == POOL_FULL)
        return 0;
    /* What remains of the division into weights is no room. */
    return MIN(MAX(room / pool->heaviest, room > POOL_FULL / HELD_MAX), BATCH_MAX);
}

static void pull(struct consumer *consumer, int64_t count)
{
    char json[80];

    /* A consumer ends even a fruitless pull with a message, so this one may have been deleted. */
    if (consumer->silent_pulls++ == SILENT_PULLS_MAX) {
        consumer->silent_pulls = 0;
        streams_doubt();
        return;
    }
    consumer->asked = count;
    consumer->asked_until_ns = clock_now_ns() + PULL_NS + PULL_MARGIN_NS;

    char *subject = xasprintf("$JS.API.CONSUMER.MSG.NEXT.%s.%s", streams.queue, consumer->name);
    char *reply = xasprintf("%s.%s", queue.inbox, consumer->name);
    (void)snprintf(json, sizeof(json), "{\"batch\":%" PRId64 ",\"expires\":%" PRId64 "}", count,
                   PULL_NS);
    link_publish(&(struct publication){subject, reply, .data = json, .size = strlen(json)});
    free(reply);
    free(subject);
}

bool queue_is_served(void)
{
    return group_serves_jobs() && !group_has_left() && !engine_has_stopped();
}

void queue_pull(void)
{
    const int64_t now_ns = clock_now_ns();
    int64_t soonest_ns = now_ns + PULL_NS;

    ev_timer_stop(mw_loop(), &queue.expiry);
    if (!queue_is_served() || !link_is_up() || queue.held >= HELD_MAX)
        return;
    for (struct consumer *each = streams.consumers; each != NULL; each = each->hh.next) {
        if (now_ns >= each->asked_until_ns)
            each->asked = 0;

        const bool rests = now_ns < each->rests_until_ns;
        const int64_t count = each->asked == 0 && !rests ? entries_wanted(each) : 0;
        if (rests)
            soonest_ns = MIN(soonest_ns, each->rests_until_ns);
        if (count > 0)
            pull(each, count);
        if (each->asked > 0)
            soonest_ns = MIN(soonest_ns, each->asked_until_ns);
    }
    ev_timer_set(&queue.expiry, clock_seconds(soonest_ns - now_ns), 0);
    ev_timer_start(mw_loop(), &queue.expiry);
}

void queue_forget_pulls(void)
{
    for (struct consumer *each = streams.consumers; each != NULL; each = each->hh.next)
        each->asked = 0;
}

static void acknowledge(const struct queue_entry *entry, const char *text)
{
    link_publish(
        &(struct publication){.subject = entry->receipt, .data = text, .size = strlen(text)});
}

void queue_keep_alive(const struct queue_entry *entry)
{
    acknowledge(entry, "+WPI");
}

void queue_let_go(struct queue_entry *entry)
{
    queue.held--;
    free(entry->receipt);
    entry->receipt = NULL;
}

/* If this is lost, the entry comes again and finds its job ended. */
void queue_finish(struct queue_entry *entry)
{
    entry->consumer->passes = 0;
    acknowledge(entry, "+ACK");
    queue_let_go(entry);
}

void queue_give_back(struct queue_entry *entry, int64_t delay_ms)
{
    char text[64] = "-NAK";

    if (delay_ms > 0)
        (void)snprintf(text, sizeof(text), "-NAK {\"delay\":%" PRId64 "000000}", delay_ms);
    acknowledge(entry, text);
    queue_let_go(entry);
}

void queue_pass_on(struct queue_entry *entry)
{
    mw_log(NULL, MW_LOG_WARNING, "leaving job %s to another server: this version cannot read it",
           entry->id[0] != '\0' ? entry->id : "?");
    queue_give_back(entry, (int64_t)(settings.job_lease_s * SECOND_MS));
}
