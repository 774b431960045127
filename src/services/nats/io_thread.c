/* io_thread.c: send what the loop publishes, from the thread that makes every libnats call that can
 * block. Runs in the bridge. */
#include "services/nats/io_thread.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/nats/connector.h"
#include "services/nats/protocol.h"

enum {
    LIBRARY_CLOSE_MS = 500,
    HEADERS_FRAME_SIZE = sizeof("NATS/1.0\r\n\r\n") - 1,
    HEADER_FRAME_SIZE = sizeof(": \r\n") - 1,
    COUNT_DIGITS_MAX = 20,
    ALWAYS_FITS = 4096, /* no max_payload that can be worked with is less */
};

static struct {
    struct outgoing_queue waiting;     /* taken from the exchange, and not yet sent */
    struct outgoing_queue unconfirmed; /* sent on a connection that then closed */
} io = {STAILQ_HEAD_INITIALIZER(io.waiting), STAILQ_HEAD_INITIALIZER(io.unconfirmed)};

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

static natsStatus set_count(natsMsg *message, const struct publication *what)
{
    char text[COUNT_DIGITS_MAX + 1];

    (void)snprintf(text, sizeof(text), "%" PRIu64, what->count);
    return natsMsgHeader_Set(message, what->counter, text);
}

static natsStatus send_one(natsConnection *connection, const struct publication *what)
{
    natsMsg *message = NULL;

    echo(what);
    if (what->header == NULL && what->counter == NULL && what->reply == NULL)
        return natsConnection_Publish(connection, what->subject, what->data, (int)what->size);

    natsStatus status =
        natsMsg_Create(&message, what->subject, what->reply, what->data, (int)what->size);
    if (status == NATS_OK && what->header != NULL)
        status = natsMsgHeader_Set(message, what->header, what->header_text);
    if (status == NATS_OK && what->counter != NULL)
        status = set_count(message, what);
    if (status == NATS_OK)
        status = natsConnection_PublishMsg(connection, message);
    natsMsg_Destroy(message);
    return status;
}

/* As max_payload counts it. */
static size_t size_of(const struct outgoing *outgoing)
{
    const struct publication *what = &outgoing->what;
    size_t headers = 0;

    if (what->header != NULL)
        headers += HEADER_FRAME_SIZE + strlen(what->header) + strlen(what->header_text);
    if (what->counter != NULL)
        headers += HEADER_FRAME_SIZE + strlen(what->counter) + 1;
    for (uint64_t rest = what->count / 10; rest > 0; rest /= 10)
        headers++;
    return what->size + (headers > 0 ? HEADERS_FRAME_SIZE + headers : 0);
}

static struct outgoing *take_first(struct outgoing_queue *queue)
{
    struct outgoing *first = STAILQ_FIRST(queue);

    if (first != NULL)
        STAILQ_REMOVE_HEAD(queue, entry);
    return first;
}

static size_t discard_all(struct outgoing_queue *queue)
{
    size_t count = 0;

    for (struct outgoing *each; (each = take_first(queue)) != NULL; count++)
        outgoing_destroy(each);
    return count;
}

/* NATS does not say that a reload has lowered max_payload. It closes the connection at the first
 * message that is over it, and reads no further. So that one and the rest are yet to be sent. */
static void recover_unconfirmed(void)
{
    while (!STAILQ_EMPTY(&io.unconfirmed) &&
           size_of(STAILQ_FIRST(&io.unconfirmed)) <= exchange.max_payload)
        outgoing_destroy(take_first(&io.unconfirmed));
    STAILQ_CONCAT(&io.unconfirmed, &io.waiting);
    STAILQ_CONCAT(&io.waiting, &io.unconfirmed);
}

static void take_outgoing(void)
{
    pthread_mutex_lock(&exchange.lock);
    STAILQ_CONCAT(&io.waiting, &exchange.outgoing);
    exchange.outgoing_bytes = 0;
    pthread_mutex_unlock(&exchange.lock);
}

/* A write can fail before libnats has read the server's last words. Such a connection is closed
 * here, since only the next one can say what has become of the unconfirmed. */
static bool is_broken(natsStatus status)
{
    return status == NATS_CONNECTION_CLOSED || status == NATS_IO_ERROR || status == NATS_SSL_ERROR;
}

/* False if the connection is broken. libnats reports success if it could not write its PING. */
static bool flush(natsConnection *connection, int64_t timeout_ms)
{
    errno = 0;

    const natsStatus status = natsConnection_FlushTimeout(connection, timeout_ms);
    return (status == NATS_OK || status == NATS_TIMEOUT) && errno != EPIPE && errno != ECONNRESET;
}

static void refuse(struct outgoing *outgoing)
{
    struct publication what = outgoing->what;
    struct buf data = {0};

    if (what.stand_in != NULL) {
        what.stand_in(&what, &data);

        struct outgoing *stand_in = outgoing_create(&what, &data);
        STAILQ_INSERT_HEAD(&io.waiting, stand_in, entry);
    }
    exchange_return_too_large(outgoing);
}

/* Left alone, libnats holds what is published for a millisecond; told to send at once, it makes a
 * system call for each message. A flush sends the whole batch now. Its outcome is waited for only
 * if NATS might refuse a message. */
static void send_all(natsConnection *connection, bool closing)
{
    bool needs_outcome = closing;

    exchange.max_payload = (size_t)natsConnection_GetMaxPayload(connection);
    recover_unconfirmed();
    take_outgoing();
    for (struct outgoing *each; (each = take_first(&io.waiting)) != NULL;) {
        if (size_of(each) > exchange.max_payload) {
            refuse(each);
            continue;
        }

        const natsStatus status = send_one(connection, &each->what);
        if (is_broken(status)) {
            STAILQ_INSERT_HEAD(&io.waiting, each, entry);
            natsConnection_Close(connection);
            return;
        }
        exchange.dropped += status != NATS_OK;
        needs_outcome |= size_of(each) > ALWAYS_FITS;
        STAILQ_INSERT_TAIL(&io.unconfirmed, each, entry);
    }

    if (flush(connection, needs_outcome ? ROUND_TRIP_MS : 1))
        (void)discard_all(&io.unconfirmed);
    else
        natsConnection_Close(connection);
}

static bool has_work(bool can_send)
{
    const struct changes *changes = &exchange.changes;

    return exchange.closing || changes->has_config || changes->has_subjects || changes->has_news ||
           changes->doubts_limit || (can_send && !STAILQ_EMPTY(&exchange.outgoing));
}

/* False if the bridge is closing. */
static bool await_work(struct changes *changes, bool can_send, int64_t due_ns)
{
    const struct timespec due = {due_ns / SECOND, due_ns % SECOND};

    pthread_mutex_lock(&exchange.lock);
    for (int error = 0; error == 0 && !has_work(can_send);)
        error = due_ns == NEVER ? pthread_cond_wait(&exchange.wake_io_thread, &exchange.lock)
                                : pthread_cond_clockwait(&exchange.wake_io_thread, &exchange.lock,
                                                         CLOCK_MONOTONIC, &due);
    *changes = exchange.changes;
    exchange.changes = (struct changes){0};

    const bool goes_on = !exchange.closing;
    pthread_mutex_unlock(&exchange.lock);
    return goes_on;
}

/* During an outage the messages stay in the exchange, which outlasts a change of connection. */
void *io_thread_main(void *unused UNUSED)
{
    natsConnection *connection = NULL;
    struct changes changes;

    for (bool goes_on = true; goes_on;) {
        goes_on = await_work(&changes, connection != NULL, connector_due_ns());
        connector_take(&changes);
        if (goes_on)
            connector_tend();
        connection = connector_carrier();
        if (connection != NULL)
            send_all(connection, !goes_on);
    }
    take_outgoing();
    exchange.dropped += discard_all(&io.waiting);
    (void)discard_all(&io.unconfirmed);
    connector_close();
    (void)nats_CloseAndWait(LIBRARY_CLOSE_MS); /* the process is about to end in any case */
    return NULL;
}
