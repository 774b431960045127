/* io_thread.c: the thread that makes every libnats call that can block. Runs in the bridge. Owns
 * the connection and its subscriptions. */
#include "services/nats/io_thread.h"

#include <mwpool/worker.h>
#include <stdlib.h>
#include <uthash.h>

#include "base/alloc.h"
#include "services/nats/credentials.h"
#include "services/nats/dial.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"
#include "wire/read.h"

enum {
    RETRY_MS = 500,
    ROUND_TRIP_MS = 1000, /* the patience for one */
    LIBRARY_CLOSE_MS = 500,
};

struct subscription {
    char *subject;
    natsSubscription *handle;
    bool is_stale; /* it is in the queue group, and the loop has not asked for it again */
    bool in_group;
    UT_hash_handle hh;
};

static struct {
    natsConnection *_Atomic connection;
    natsConnection *previous; /* carries the replies while new settings do not connect */
    struct subscription *subscriptions;
    struct buf subjects, config; /* the loop's latest */
    struct buf sources;          /* of the connection's options */
    char *last_failure;
} io;

/* ---- libnats calls these from a thread of its own ---- */

static void announce(natsConnection *connection, void *closure UNUSED)
{
    char url[512] = "";

    if (connection != io.connection)
        return;
    (void)natsConnection_GetConnectedUrl(connection, url, sizeof(url));
    exchange.max_payload = (size_t)natsConnection_GetMaxPayload(connection);
    exchange_set_up(true);
    mw_log(NULL, MW_LOG_INFO, "connected to NATS at %s, for the subjects %s.>", url,
           settings.prefix);
}

static void on_disconnected(natsConnection *connection, void *closure UNUSED)
{
    if (connection != io.connection || natsConnection_IsClosed(connection))
        return;
    exchange_set_up(false);
    mw_log(NULL, MW_LOG_WARNING, "lost the connection to NATS; reconnecting");
}

/* As after the server has twice refused our credentials. */
static void on_closed(natsConnection *connection UNUSED, void *closure UNUSED)
{
    pthread_mutex_lock(&exchange.lock);
    exchange.changes.given_up = true;
    pthread_cond_signal(&exchange.wake_io_thread);
    pthread_mutex_unlock(&exchange.lock);
}

static void on_error(natsConnection *connection, natsSubscription *subscription UNUSED,
                     natsStatus status, void *closure UNUSED)
{
    const char *detail = NULL;

    if (natsConnection_GetLastError(connection, &detail) != status || detail == NULL)
        detail = "";
    mw_log(NULL, MW_LOG_WARNING, "NATS reports: %s %.200s", natsStatus_GetText(status), detail);
}

/* ---- Subscriptions ---- */

static void subscribe(const char *subject, struct listen *listen)
{
    const bool in_group = listen == &exchange.calls;
    struct subscription *subscription;
    natsSubscription *handle = NULL;

    HASH_FIND_STR(io.subscriptions, subject, subscription);
    if (subscription != NULL) {
        subscription->is_stale = false;
        return;
    }

    const natsStatus status =
        in_group
            ? natsConnection_QueueSubscribe(&handle, io.connection, subject, QUEUE_GROUP,
                                            exchange_deliver, listen)
            : natsConnection_Subscribe(&handle, io.connection, subject, exchange_deliver, listen);
    if (status != NATS_OK) {
        mw_log(NULL, MW_LOG_WARNING, "cannot subscribe to %s: %s", subject,
               natsStatus_GetText(status));
        return;
    }
    subscription = xmalloc(sizeof(*subscription));
    *subscription = (struct subscription){xstrdup(subject), handle, .in_group = in_group};
    HASH_ADD_STR(io.subscriptions, subject, subscription);
    exchange_count_members(in_group);
}

static void destroy_member(void *handle)
{
    natsSubscription_Destroy(handle);
    exchange_count_members(-1);
}

static void forget(struct subscription **table, struct subscription *subscription)
{
    HASH_DELETE(hh, *table, subscription);
    free(subscription->subject);
    free(subscription);
}

/* Joins first, so that a subject which both sets cover is never without us. Then drains, since
 * merely to unsubscribe would drop the calls that the server has already sent. */
static void update_group(void)
{
    struct subscription *each, *next;

    HASH_ITER (hh, io.subscriptions, each, next)
        each->is_stale = each->in_group;
    for (size_t at = 0; at < io.subjects.size; at += strlen(io.subjects.data + at) + 1)
        subscribe(io.subjects.data + at, &exchange.calls);
    HASH_ITER (hh, io.subscriptions, each, next) {
        if (!each->is_stale)
            continue;
        if (natsSubscription_SetOnCompleteCB(each->handle, destroy_member, each->handle) == NATS_OK)
            (void)natsSubscription_Drain(each->handle); /* it fails only if it has ended anyway */
        else
            destroy_member(each->handle);
        forget(&io.subscriptions, each);
    }
}

/* With `drain`, returns once all that was on its way has been delivered. */
static void unsubscribe_all(struct subscription *table, bool drain)
{
    struct subscription *each, *next;

    for (each = table; drain && each != NULL; each = each->hh.next)
        (void)natsSubscription_DrainTimeout(each->handle, ROUND_TRIP_MS);
    HASH_ITER (hh, table, each, next) {
        if (drain)
            (void)natsSubscription_WaitForDrainCompletion(each->handle, ROUND_TRIP_MS);
        natsSubscription_Destroy(each->handle);
        exchange_count_members(-each->in_group);
        forget(&table, each);
    }
}

/* ---- Connecting ---- */

static bool is_connected(natsConnection *connection)
{
    return connection != NULL && natsConnection_Status(connection) == NATS_CONN_STATUS_CONNECTED;
}

/* NULL, or why not, which the caller frees. */
static char *open_connection(natsConnection **connection, natsOptions *options)
{
    natsStatus status = natsOptions_SetMaxReconnect(options, -1);

    if (status == NATS_OK)
        status = natsOptions_SetReconnectWait(options, RETRY_MS);
    if (status == NATS_OK)
        status = natsOptions_SetNoEcho(options, true);
    if (status == NATS_OK)
        status = natsOptions_SetDisconnectedCB(options, on_disconnected, NULL);
    if (status == NATS_OK)
        status = natsOptions_SetReconnectedCB(options, announce, NULL);
    if (status == NATS_OK)
        status = natsOptions_SetClosedCB(options, on_closed, NULL);
    if (status == NATS_OK)
        status = natsOptions_SetErrorHandler(options, on_error, NULL);
    if (status == NATS_OK)
        status = natsConnection_Connect(connection, options);
    return status == NATS_OK ? NULL : dial_failure(status);
}

/* The new connection, which may be NULL, joins the group before the old one leaves it, so that
 * every call finds one of them. It listens only afterwards, so that nothing is heard twice. */
static void replace_connection(natsConnection *connection)
{
    natsConnection *old = atomic_exchange(&io.connection, connection);
    struct subscription *old_subscriptions = io.subscriptions;

    io.subscriptions = NULL;
    if (connection != NULL)
        update_group();
    if (connection != NULL && is_connected(old))
        (void)natsConnection_FlushTimeout(connection, ROUND_TRIP_MS);
    unsubscribe_all(old_subscriptions, is_connected(old));
    if (old != NULL)
        io.previous = old;
    if (connection == NULL) {
        exchange_set_up(false);
        return;
    }
    natsConnection_Destroy(io.previous);
    io.previous = NULL;
    for (size_t i = 0; i < exchange.listen_count; i++)
        subscribe(exchange.listens[i].subject, &exchange.listens[i]);
    announce(connection, NULL);
}

/* Takes `failure`, which may be NULL, and logs it unless it is the same as the last. */
static void report(char *failure)
{
    const struct span endpoint = member_text(buf_span(&io.config), "endpoint");

    if (failure != NULL && (io.last_failure == NULL || strcmp(failure, io.last_failure) != 0))
        mw_log(NULL, MW_LOG_WARNING, "cannot connect to %.*s: %s; trying on", (int)endpoint.size,
               endpoint.data, failure);
    free(io.last_failure);
    io.last_failure = failure;
}

/* The files are read for each attempt, so mending one needs no reload. */
static void update_connection(void)
{
    natsConnection *connection = NULL;
    natsOptions *options = NULL;
    struct buf sources = {0};
    char *failure = credentials_read(buf_span(&io.config), &options, &sources);

    if (io.connection == NULL || natsConnection_IsClosed(io.connection) ||
        !span_equal(buf_span(&sources), buf_span(&io.sources))) {
        if (failure == NULL)
            failure = open_connection(&connection, options);
        replace_connection(connection);
    }
    report(failure);
    natsOptions_Destroy(options);
    buf_release(&io.sources);
    io.sources = sources;
}

/* ---- Sending ---- */

/* The server sends us nothing of our own, which group.c relies on; but a listener expects it. */
static void echo(const struct publication *what)
{
    natsMsg *message = NULL;

    for (size_t i = 0; i < exchange.listen_count; i++)
        if (strcmp(what->subject, exchange.listens[i].subject) == 0 &&
            natsMsg_Create(&message, what->subject, what->reply, what->data, (int)what->size) ==
                NATS_OK)
            exchange_deliver(NULL, NULL, message, &exchange.listens[i]);
}

static natsStatus send_one(natsConnection *connection, const struct publication *what)
{
    natsMsg *message = NULL;

    echo(what);
    if (what->header == NULL && what->reply == NULL)
        return natsConnection_Publish(connection, what->subject, what->data, (int)what->size);

    natsStatus status =
        natsMsg_Create(&message, what->subject, what->reply, what->data, (int)what->size);
    if (status == NATS_OK && what->header != NULL)
        status = natsMsgHeader_Set(message, what->header, what->header_text);
    if (status == NATS_OK)
        status = natsConnection_PublishMsg(connection, message);
    natsMsg_Destroy(message);
    return status;
}

/* During an outage the messages stay in our queue, which outlasts a change of connection.
 *
 * Left alone, libnats holds what is published for a millisecond; told to send at once, it makes a
 * system call for each message. A flush sends the whole batch now, and its outcome is of no
 * interest. */
static void send_all(bool closing)
{
    natsConnection *connection = io.connection != NULL ? io.connection : io.previous;
    const bool can_send = exchange.up || is_connected(connection);
    struct outgoing_queue queue = STAILQ_HEAD_INITIALIZER(queue);

    if (!can_send && !closing)
        return;
    pthread_mutex_lock(&exchange.lock);
    STAILQ_CONCAT(&queue, &exchange.outgoing);
    exchange.outgoing_bytes = 0;
    pthread_mutex_unlock(&exchange.lock);
    for (struct outgoing *each = STAILQ_FIRST(&queue), *next; each != NULL; each = next) {
        next = STAILQ_NEXT(each, entry);
        if (!can_send || send_one(connection, &each->what) != NATS_OK)
            exchange.dropped++;
        buf_release(&each->data);
        free(each);
    }
    if (can_send)
        (void)natsConnection_FlushTimeout(connection, closing ? ROUND_TRIP_MS : 1);
}

static bool has_work(void)
{
    return exchange.closing || exchange.changes.has_config ||
           (io.connection != NULL && (exchange.changes.has_subjects || exchange.changes.given_up ||
                                      (exchange.up && !STAILQ_EMPTY(&exchange.outgoing))));
}

/* With no connection, waits only until the next attempt is due. False if the bridge is closing. */
static bool await_work(struct changes *changes)
{
    pthread_mutex_lock(&exchange.lock);

    const int64_t retry_ns = clock_now_ns() + RETRY_MS * MILLISECOND;
    const struct timespec retry = {retry_ns / SECOND, retry_ns % SECOND};
    for (int error = 0; error == 0 && !has_work();)
        error = io.connection != NULL
                    ? pthread_cond_wait(&exchange.wake_io_thread, &exchange.lock)
                    : pthread_cond_clockwait(&exchange.wake_io_thread, &exchange.lock,
                                             CLOCK_MONOTONIC, &retry);
    *changes = exchange.changes;
    exchange.changes = (struct changes){0};

    const bool goes_on = !exchange.closing;
    pthread_mutex_unlock(&exchange.lock);
    return goes_on;
}

static void adopt(struct buf *own, bool has_changed, struct buf latest)
{
    if (has_changed) {
        buf_release(own);
        *own = latest;
    }
}

void *io_thread_main(void *unused UNUSED)
{
    struct changes changes;

    for (bool goes_on = true; goes_on;) {
        goes_on = await_work(&changes);
        adopt(&io.config, changes.has_config, changes.config);
        adopt(&io.subjects, changes.has_subjects, changes.subjects);
        if (goes_on && (io.connection == NULL || changes.has_config ||
                        (changes.given_up && natsConnection_IsClosed(io.connection))))
            update_connection();
        if (changes.has_subjects && io.connection != NULL)
            update_group();
        send_all(!goes_on);
    }
    unsubscribe_all(io.subscriptions, false);
    natsConnection_Destroy(atomic_exchange(&io.connection, NULL));
    natsConnection_Destroy(io.previous);
    (void)nats_CloseAndWait(LIBRARY_CLOSE_MS); /* the process is about to end in any case */
    return NULL;
}
