/* tickets.c: issue, pull and acknowledge tickets. Runs in the bridge. */
#include "services/jobs/jetstream/tickets.h"

#include <ev.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "services/common/clock.h"
#include "services/common/util.h"
#include "services/common/values.h"
#include "services/jobs/jetstream/streams.h"
#include "services/jobs/jetstream/token.h"
#include "services/nats/group.h"
#include "services/nats/settings.h"
#include "services/nats/subjects.h"

#define PULL_S 2.0
#define PULL_MARGIN_S 0.02
#define SILENT_PULLS_MAX 2
#define BATCH_MAX 256
#define HELD_MAX 4096
#define RECEIPT_PREFIX "$JS.ACK."
#define RECEIPT_WORDS 9

static struct {
    char *inbox;
    void (*receiver)(struct ticket ticket);
    ev_timer expiry;
    int64_t held;
} tickets;

static void acknowledge(const char *receipt, const char *text)
{
    link_publish(&(struct publication){.subject = receipt, .data = text, .size = strlen(text)});
}

/* $JS.ACK.[DOMAIN.ACCOUNT.]STREAM.CONSUMER.DELIVERIES.PLACE and three more numbers. */
static void read_receipt(struct ticket *ticket)
{
    const char *at = ticket->receipt;
    char *end = NULL;
    int words = 1;

    for (const char *dot = strchr(at, '.'); dot != NULL; dot = strchr(dot + 1, '.'))
        words++;
    if (words < RECEIPT_WORDS)
        return;
    for (int skipped = words == RECEIPT_WORDS ? 4 : 6; skipped > 0; skipped--)
        at += strcspn(at, ".") + 1;
    ticket->deliveries = strtoll(at, &end, 10);
    ticket->place = *end == '.' ? strtoll(end + 1, NULL, 10) : 0;
}

static struct pool *pool_of(const char *subject)
{
    const char *word = strrchr(subject, '.');
    struct pool *pool = catalog.pools;

    for (; word != NULL && pool != NULL; pool = pool->hh.next) {
        char *name = subject_word(pool->name);
        bool is_same = strcmp(name, word + 1) == 0;

        free(name);
        if (is_same)
            return pool;
    }
    return NULL;
}

/* Returns its version. */
static int64_t read_body(struct ticket *ticket, natsMsg *message)
{
    msgpack_unpacked body = {0};
    int64_t version = 0;

    if (msgpack_unpack_next(&body, natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message),
                            NULL) == MSGPACK_UNPACK_SUCCESS) {
        version = integer_of(mw_member(body.data, "version"));
        ticket->id = job_id_of(body.data);
        ticket->round = integer_of(mw_member(body.data, "round"));
    }
    msgpack_unpacked_destroy(&body);
    return version;
}

static void receive(natsMsg *message)
{
    const char *receipt = natsMsg_GetReply(message);
    struct ticket ticket = {.pool = pool_of(natsMsg_GetSubject(message))};

    if (ticket.pool == NULL || natsMsg_IsNoResponders(message))
        return;
    ticket.pool->silent_pulls = 0;
    /* Anything else says that a pull has ended, which its timer knows too. */
    if (receipt == NULL || !starts_with(receipt, RECEIPT_PREFIX))
        return;
    ticket.pool->jobs_asked = MAX(ticket.pool->jobs_asked - 1, 0);
    ticket.receipt = must(strdup(receipt));
    tickets.held++;
    read_receipt(&ticket);
    if (read_body(&ticket, message) > JOB_FORMAT_VERSION) {
        ticket_pass_on(&ticket);
    } else if (ticket.id != NULL) {
        tickets.receiver(ticket);
    } else {
        mw_log(NULL, MW_LOG_WARNING, "dropping a message in %s that is no job", streams.queue);
        ticket_finish(&ticket);
    }
    tickets_pull();
}

static void on_expiry(struct ev_loop *loop UNUSED, ev_timer *timer UNUSED, int events UNUSED)
{
    tickets_pull();
}

void tickets_open(void (*receiver)(struct ticket ticket))
{
    tickets.receiver = receiver;
    tickets.inbox = formatted("_INBOX.%s", token_create().text);
    link_listen(formatted("%s.*", tickets.inbox), receive);
    ev_init(&tickets.expiry, on_expiry);
}

void tickets_issue(const struct job *job, response_callback *callback, void *context)
{
    char *pool = copy_bytes(job->pool.via.str.ptr, job->pool.via.str.size);
    char *word = subject_word(pool);
    char *subject = formatted("%s%s", streams.ticket_prefix, word);
    char *name = formatted("%" PRIx64, (uint64_t)job->round);
    msgpack_sbuffer body = {0};

    encode(&body, MW_MAP({mw_text("version"), mw_int(JOB_FORMAT_VERSION)}, {mw_text("id"), job->id},
                         {mw_text("round"), mw_int(job->round)}));
    jetstream_send(&(struct publication){subject, NULL, "Nats-Msg-Id", name, body.data, body.size},
                   callback, context);
    msgpack_sbuffer_destroy(&body);
    free(name);
    free(subject);
    free(word);
    free(pool);
}

static void pull(struct pool *pool)
{
    const int64_t room = POOL_FULL - pool->job_load;
    /* What remains of the division into weights is no room. */
    const int64_t count = MAX(room / pool->heaviest, room > POOL_FULL / HELD_MAX);

    if (count == 0)
        return;
    /* A consumer ends even a fruitless pull with a message, so this one may have been deleted. */
    if (pool->silent_pulls++ == SILENT_PULLS_MAX) {
        pool->silent_pulls = 0;
        streams_doubt();
        return;
    }
    pool->jobs_asked = MIN(count, BATCH_MAX);
    pool->asked_until = steady_s() + PULL_S + PULL_MARGIN_S;

    char *word = subject_word(pool->name);
    char *subject = formatted("$JS.API.CONSUMER.MSG.NEXT.%s.%s", streams.queue, word);
    char *reply = formatted("%s.%s", tickets.inbox, word);
    char *json =
        formatted("{\"batch\":%" PRId64 ",\"expires\":%.0f}", pool->jobs_asked, PULL_S * 1e9);
    link_publish(&(struct publication){subject, reply, .data = json, .size = strlen(json)});
    free(json);
    free(reply);
    free(subject);
    free(word);
}

void tickets_pull(void)
{
    const double now = steady_s();
    double soonest = now + PULL_S;

    ev_timer_stop(mw_loop(), &tickets.expiry);
    if (group_has_left() || !link_is_up() || tickets.held >= HELD_MAX)
        return;
    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next) {
        if (now >= pool->asked_until)
            pool->jobs_asked = 0;
        /* A pool that is held only by our own jobs has room again as soon as one ends. */
        bool is_shut = pool->has_backlog || (pool->saturation != NULL && pool->job_load == 0);
        if (pool->jobs_asked == 0 && pool->has_consumer && pool->heaviest > 0 && !is_shut)
            pull(pool);
        if (pool->jobs_asked > 0)
            soonest = MIN(soonest, pool->asked_until);
    }
    ev_timer_set(&tickets.expiry, soonest - now, 0);
    ev_timer_start(mw_loop(), &tickets.expiry);
}

void tickets_forget_pulls(void)
{
    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next)
        pool->jobs_asked = 0;
}

void ticket_keep_alive(const struct ticket *ticket)
{
    acknowledge(ticket->receipt, "+WPI");
}

void ticket_release(struct ticket *ticket)
{
    tickets.held--;
    free(ticket->id);
    free(ticket->receipt);
    ticket->id = ticket->receipt = NULL;
}

/* If this is lost, the ticket comes again and finds its job ended. */
void ticket_finish(struct ticket *ticket)
{
    acknowledge(ticket->receipt, "+ACK");
    ticket_release(ticket);
}

void ticket_give_back(struct ticket *ticket, int64_t delay_ms)
{
    char *text = delay_ms > 0 ? formatted("-NAK {\"delay\":%" PRId64 "000000}", delay_ms)
                              : formatted("-NAK");

    acknowledge(ticket->receipt, text);
    ticket_release(ticket);
    free(text);
}

void ticket_pass_on(struct ticket *ticket)
{
    mw_log(NULL, MW_LOG_WARNING, "leaving job %s to another server: this version cannot read it",
           ticket->id != NULL ? ticket->id : "?");
    ticket_give_back(ticket, (int64_t)(settings.job_lease_s * 1000));
}
