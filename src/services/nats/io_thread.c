/* io_thread.c: the thread that makes every libnats call that can block. Runs in the bridge. Owns
 * the connection and its subscriptions. */
#include "services/nats/io_thread.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <uthash.h>

#include "services/common/util.h"
#include "services/common/values.h"
#include "services/nats/dial.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    RETRY_MS = 500,
    FLUSH_AT_CLOSE_MS = 1000,
    LIBRARY_CLOSE_MS = 500,
    SECRET_MAX = 4096,
    TEXTS_MAX = 160,
    URLS_MAX = 128,
};

/* One of our subscriptions in the queue group. */
struct membership {
    char *subject;
    natsSubscription *subscription;
    bool wanted;
    UT_hash_handle hh;
};

static struct {
    natsConnection *connection;
    natsSubscription *listens[LISTENS_MAX];
    struct membership *memberships;
    char *subjects; /* that the loop wants */
    size_t subjects_size;
    char *texts[TEXTS_MAX]; /* of the settings, while connecting */
    size_t text_count;
    char *last_failure;
} io;

/* ---- libnats calls these from a thread of its own ---- */

static void announce(natsConnection *connection, void *closure UNUSED)
{
    char url[512] = "";

    (void)natsConnection_GetConnectedUrl(connection, url, sizeof(url));
    exchange.max_payload = (size_t)natsConnection_GetMaxPayload(connection);
    exchange_set_up(true);
    mw_log(NULL, MW_LOG_INFO, "connected to NATS at %s, for the subjects %s.>", url,
           settings.prefix);
}

static void on_disconnected(natsConnection *connection, void *closure UNUSED)
{
    if (natsConnection_IsClosed(connection))
        return;
    exchange_set_up(false);
    mw_log(NULL, MW_LOG_WARNING, "lost the connection to NATS; reconnecting");
}

/* As after the server has twice refused our credentials. */
static void on_closed(natsConnection *connection UNUSED, void *closure UNUSED)
{
    exchange_set_up(false);
    pthread_mutex_lock(&exchange.lock);
    exchange.given_up = true;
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

/* ---- Connecting. The files are read for each attempt, so mending one needs no restart. ---- */

static const char *keep(char *text)
{
    if (text != NULL)
        io.texts[io.text_count++] = text;
    return text;
}

static const char *setting(const char *name)
{
    return keep(text_of(mw_member(settings.all, name)));
}

/* The first line of the file that the setting names, if it names one. */
static const char *secret(const char *name, char **failure)
{
    const char *path = setting(name);
    char line[SECRET_MAX] = "";

    if (path == NULL)
        return NULL;
    FILE *file = fopen(path, "re");
    bool has_line = file != NULL && fgets(line, sizeof(line), file) != NULL;
    if (!has_line && *failure == NULL)
        *failure = formatted("cannot read %s: %s", path, file ? "it is empty" : strerror(errno));
    if (file != NULL)
        (void)fclose(file);

    const char *text = line + (starts_with(line, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
    return keep(copy_bytes(text, strcspn(text, "\r\n")));
}

static natsStatus set_behaviour(natsOptions *options)
{
    natsStatus status = natsOptions_SetMaxReconnect(options, -1);

    if (status == NATS_OK)
        status = natsOptions_SetReconnectWait(options, RETRY_MS);
    if (status == NATS_OK)
        status = natsOptions_SetDisconnectedCB(options, on_disconnected, NULL);
    if (status == NATS_OK)
        status = natsOptions_SetReconnectedCB(options, announce, NULL);
    if (status == NATS_OK)
        status = natsOptions_SetClosedCB(options, on_closed, NULL);
    return status == NATS_OK ? natsOptions_SetErrorHandler(options, on_error, NULL) : status;
}

static natsStatus open_connection(const struct dial *dial)
{
    natsOptions *options = NULL;
    natsStatus status = dial_options(dial, &options);

    if (status == NATS_OK)
        status = set_behaviour(options);
    if (status == NATS_OK)
        status = natsConnection_Connect(&io.connection, options);
    for (size_t i = 0; status == NATS_OK && i < exchange.listen_count; i++)
        status =
            natsConnection_Subscribe(&io.listens[i], io.connection, exchange.listens[i].subject,
                                     exchange_deliver, &exchange.listens[i]);
    natsOptions_Destroy(options);
    return status;
}

/* NULL, or why not, which the caller frees. */
static char *try_to_connect(void)
{
    const msgpack_object_array servers = items_of(mw_member(settings.all, "urls"));
    const char *urls[URLS_MAX];
    char *failure = NULL;
    struct dial dial = {
        .name = "mwpool bridge",
        .urls = urls,
        .user = setting("user"),
        .credentials_file = setting("credentials_file"),
        .nkey = setting("nkey"),
        .nkey_file = setting("nkey_file"),
        .tls = is_true(mw_member(settings.all, "tls")),
        .tls_ca = setting("tls_ca"),
        .tls_certificate = setting("tls_certificate"),
        .tls_key = setting("tls_key"),
    };

    dial.password = secret("password_file", &failure);
    dial.token = secret("token_file", &failure);
    for (uint32_t i = 0; i < servers.size && i < URLS_MAX; i++)
        urls[dial.url_count++] = keep(text_of(servers.ptr[i]));
    if (failure == NULL) {
        natsStatus status = open_connection(&dial);

        failure = status != NATS_OK ? dial_failure(status) : NULL;
    }
    while (io.text_count > 0)
        free(io.texts[--io.text_count]);
    return failure;
}

/* ---- The queue group ---- */

static void destroy_when_drained(void *subscription)
{
    natsSubscription_Destroy(subscription);
}

/* Merely to unsubscribe would drop the calls that the server has already sent us. */
static void leave(struct membership *membership, bool gently)
{
    natsSubscription *subscription = membership->subscription;

    if (!gently || natsSubscription_SetOnCompleteCB(subscription, destroy_when_drained,
                                                    subscription) != NATS_OK)
        natsSubscription_Destroy(subscription);
    else
        (void)natsSubscription_Drain(subscription); /* it fails only if it has ended anyway */
    HASH_DELETE(hh, io.memberships, membership);
    free(membership->subject);
    free(membership);
}

static void join(const char *subject)
{
    struct membership *membership;
    natsSubscription *subscription = NULL;

    HASH_FIND_STR(io.memberships, subject, membership);
    if (membership == NULL) {
        natsStatus status = natsConnection_QueueSubscribe(
            &subscription, io.connection, subject, QUEUE_GROUP, exchange_deliver, &exchange.calls);

        if (status != NATS_OK) {
            mw_log(NULL, MW_LOG_WARNING, "cannot subscribe to %s: %s", subject,
                   natsStatus_GetText(status));
            return;
        }
        membership = zeroed(sizeof(*membership));
        membership->subject = must(strdup(subject));
        membership->subscription = subscription;
        HASH_ADD_STR(io.memberships, subject, membership);
    }
    membership->wanted = true;
}

/* Joins first, so that a subject which both sets cover is never without us. */
static void update_memberships(void)
{
    struct membership *membership, *next;

    for (size_t at = 0; at < io.subjects_size; at += strlen(io.subjects + at) + 1)
        join(io.subjects + at);
    HASH_ITER (hh, io.memberships, membership, next) {
        if (membership->wanted)
            membership->wanted = false;
        else
            leave(membership, true);
    }
}

static void disconnect(void)
{
    struct membership *membership, *next;

    HASH_ITER (hh, io.memberships, membership, next)
        leave(membership, false);
    for (size_t i = 0; i < exchange.listen_count; i++) {
        natsSubscription_Destroy(io.listens[i]);
        io.listens[i] = NULL;
    }
    natsConnection_Destroy(io.connection);
    io.connection = NULL;
}

static void connect_or_complain(void)
{
    char *failure = try_to_connect();

    if (failure == NULL) {
        update_memberships();
        announce(io.connection, NULL);
    } else {
        disconnect();
        if (io.last_failure == NULL || strcmp(failure, io.last_failure) != 0)
            mw_log(NULL, MW_LOG_WARNING, "cannot connect to %s: %s; trying on", settings.endpoint,
                   failure);
    }
    free(io.last_failure);
    io.last_failure = failure;
}

/* ---- Sending ---- */

static natsStatus send_one(const struct outgoing *out)
{
    natsMsg *message = NULL;

    if (out->header == NULL && out->reply == NULL)
        return natsConnection_Publish(io.connection, out->subject, out->data, (int)out->size);

    natsStatus status =
        natsMsg_Create(&message, out->subject, out->reply, out->data, (int)out->size);
    if (status == NATS_OK && out->header != NULL)
        status = natsMsgHeader_Set(message, out->header, out->header_text);
    if (status == NATS_OK)
        status = natsConnection_PublishMsg(io.connection, message);
    natsMsg_Destroy(message);
    return status;
}

static void send_all(const struct outgoing_queue *outgoing)
{
    for (struct outgoing *out = STAILQ_FIRST(outgoing), *next; out != NULL; out = next) {
        next = STAILQ_NEXT(out, entry);
        if (io.connection == NULL || send_one(out) != NATS_OK)
            exchange.dropped++;
        free(out->data);
        free(out);
    }
}

/* What the loop has asked for since the last round. */
struct work {
    struct outgoing_queue outgoing;
    bool has_subjects, given_up, closing;
};

static void await_work(struct work *work, bool to_retry)
{
    struct timespec retry = {0};

    (void)clock_gettime(CLOCK_MONOTONIC, &retry);
    retry.tv_nsec += RETRY_MS * 1000000L;
    retry =
        (struct timespec){retry.tv_sec + retry.tv_nsec / 1000000000, retry.tv_nsec % 1000000000};

    pthread_mutex_lock(&exchange.lock);
    while (to_retry && !exchange.closing &&
           pthread_cond_clockwait(&exchange.wake_io_thread, &exchange.lock, CLOCK_MONOTONIC,
                                  &retry) == 0)
        continue;
    while (!to_retry && !exchange.closing && !exchange.given_up && exchange.subjects == NULL &&
           STAILQ_EMPTY(&exchange.outgoing))
        pthread_cond_wait(&exchange.wake_io_thread, &exchange.lock);

    *work = (struct work){STAILQ_HEAD_INITIALIZER(work->outgoing), exchange.subjects != NULL,
                          exchange.given_up, exchange.closing};
    STAILQ_CONCAT(&work->outgoing, &exchange.outgoing);
    exchange.outgoing_bytes = 0;
    exchange.given_up = false;
    if (work->has_subjects) {
        free(io.subjects);
        io.subjects = exchange.subjects;
        io.subjects_size = exchange.subjects_size;
        exchange.subjects = NULL;
    }
    pthread_mutex_unlock(&exchange.lock);
}

/* Left alone, libnats holds what is published for a millisecond; told to send at once, it makes a
 * system call for each message. A flush sends the whole batch now, and its outcome is of no
 * interest. */
static void flush(int timeout_ms)
{
    if (exchange.up)
        (void)natsConnection_FlushTimeout(io.connection, timeout_ms);
}

void *io_thread_main(void *unused UNUSED)
{
    struct work work = {0};

    while (!work.closing) {
        if (io.connection == NULL)
            connect_or_complain();
        await_work(&work, io.connection == NULL);
        if (work.given_up && natsConnection_IsClosed(io.connection))
            disconnect();
        if (work.has_subjects && io.connection != NULL)
            update_memberships();
        send_all(&work.outgoing);
        if (io.connection != NULL)
            flush(work.closing ? FLUSH_AT_CLOSE_MS : 1);
    }
    disconnect();
    (void)nats_CloseAndWait(LIBRARY_CLOSE_MS); /* the process is about to end in any case */
    return NULL;
}
