/* subscriptions.c: see subscriptions.h. Runs in the bridge's I/O thread. */
#include "services/nats/subscriptions.h"

#include <assert.h>
#include <mwpool/worker.h>
#include <stdlib.h>
#include <uthash.h>

#include "base/alloc.h"
#include "services/nats/io_thread.h"
#include "services/nats/protocol.h"

struct subscription {
    char *subject;
    natsSubscription *handle;
    bool is_stale; /* it is in the queue group, and the loop has not asked for it again */
    bool in_group;
    UT_hash_handle hh;
};

static void subscribe(struct session *session, const char *subject, struct listen *listen)
{
    const bool in_group = listen == &exchange.calls;
    struct subscription *subscription;
    natsSubscription *handle = NULL;

    HASH_FIND_STR(session->subscriptions, subject, subscription);
    if (subscription != NULL) {
        subscription->is_stale = false;
        return;
    }

    const natsStatus status =
        in_group ? natsConnection_QueueSubscribe(&handle, session->connection, subject, QUEUE_GROUP,
                                                 exchange_deliver, listen)
                 : natsConnection_Subscribe(&handle, session->connection, subject, exchange_deliver,
                                            listen);
    if (status != NATS_OK) {
        mw_log(NULL, MW_LOG_WARNING, "cannot subscribe to %s: %s", subject,
               natsStatus_GetText(status));
        return;
    }
    subscription = xmalloc(sizeof(*subscription));
    *subscription = (struct subscription){xstrdup(subject), handle, .in_group = in_group};
    HASH_ADD_STR(session->subscriptions, subject, subscription);
    exchange_count_members(in_group);
}

static void destroy_member(void *handle)
{
    natsSubscription_Destroy(handle);
    exchange_count_members(-1);
}

static void release(struct subscription *subscription)
{
    free(subscription->subject);
    free(subscription);
}

/* Joins first, so that a subject which both sets cover is never without us. Then drains, since
 * merely to unsubscribe would drop the calls that the server has already sent. */
void subscriptions_join(struct session *session, struct span subjects)
{
    struct subscription *each, *next;

    HASH_ITER (hh, session->subscriptions, each, next)
        each->is_stale = each->in_group;
    for (size_t at = 0; at < subjects.size; at += strlen(subjects.data + at) + 1)
        subscribe(session, subjects.data + at, &exchange.calls);
    HASH_ITER (hh, session->subscriptions, each, next) {
        if (!each->is_stale)
            continue;
        if (natsSubscription_SetOnCompleteCB(each->handle, destroy_member, each->handle) == NATS_OK)
            (void)natsSubscription_Drain(each->handle); /* it fails only if it has ended anyway */
        else
            destroy_member(each->handle);
        assert(each != session->subscriptions || each->hh.prev == NULL);
        HASH_DELETE(hh, session->subscriptions, each);
        release(each);
    }
}

void subscriptions_listen(struct session *session)
{
    for (size_t i = 0; i < exchange.listen_count; i++)
        subscribe(session, exchange.listens[i].subject, &exchange.listens[i]);
}

void subscriptions_end(struct session *session, bool drain)
{
    struct subscription *table = session->subscriptions, *each, *next;

    HASH_CLEAR(hh, session->subscriptions);
    for (each = table; drain && each != NULL; each = each->hh.next)
        (void)natsSubscription_DrainTimeout(each->handle, ROUND_TRIP_MS);
    for (each = table; each != NULL; each = next) {
        next = each->hh.next;
        if (drain)
            (void)natsSubscription_WaitForDrainCompletion(each->handle, ROUND_TRIP_MS);
        natsSubscription_Destroy(each->handle);
        exchange_count_members(-each->in_group);
        release(each);
    }
}
