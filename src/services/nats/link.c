/* link.c: pass messages between the loop and libnats' threads, within bounds. Runs in the bridge.
 * Owns the exchange and the courier thread. */
#include "services/nats/link.h"

#include <assert.h>
#include <signal.h>
#include <stdlib.h>

#include "services/common/util.h"
#include "services/nats/courier.h"
#include "services/nats/protocol.h"

#define LETTER_BYTES_MAX (256 * MIB)
#define ARRIVAL_BYTES_MAX (16 * MIB)
#define MESSAGE_OVERHEAD 256
#define CLOSE_PATIENCE_S 2
#define DROP_REPORT_GAP_S 10.0

struct exchange exchange = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .wake_courier = PTHREAD_COND_INITIALIZER,
    .has_room = PTHREAD_COND_INITIALIZER,
    .letters = STAILQ_HEAD_INITIALIZER(exchange.letters),
    .arrivals = STAILQ_HEAD_INITIALIZER(exchange.arrivals),
    .max_payload = MIB,
};

static struct {
    pthread_t courier;
    void (*on_change)(void);
    unsigned changes_seen;
    ev_prepare turn_end;
    bool has_written;
    ev_timer drop_report;
} own;

void exchange_deliver(natsConnection *connection UNUSED, natsSubscription *subscription UNUSED,
                      natsMsg *message, void *listen)
{
    struct arrival *arrival = zeroed(sizeof(*arrival));

    arrival->message = message;
    arrival->receiver = ((const struct listen *)listen)->receiver;
    pthread_mutex_lock(&exchange.lock);
    /* The loop ends this wait; or else the watchdog ends the process. */
    while (exchange.arrival_bytes > ARRIVAL_BYTES_MAX && !exchange.closing)
        pthread_cond_wait(&exchange.has_room, &exchange.lock);
    if (!exchange.closing) {
        if (STAILQ_EMPTY(&exchange.arrivals))
            ev_async_send(exchange.loop, &exchange.wake_loop);
        STAILQ_INSERT_TAIL(&exchange.arrivals, arrival, entry);
        exchange.arrival_bytes += (size_t)natsMsg_GetDataLength(message) + MESSAGE_OVERHEAD;
        arrival = NULL;
    }
    pthread_mutex_unlock(&exchange.lock);
    if (arrival != NULL)
        natsMsg_Destroy(message);
    free(arrival);
}

void exchange_set_up(bool up)
{
    pthread_mutex_lock(&exchange.lock);
    exchange.up = up;
    exchange.changes++;
    if (!exchange.closing)
        ev_async_send(exchange.loop, &exchange.wake_loop);
    pthread_mutex_unlock(&exchange.lock);
}

static void take_arrivals(bool to_receive)
{
    struct arrivals arrivals = STAILQ_HEAD_INITIALIZER(arrivals);

    pthread_mutex_lock(&exchange.lock);
    STAILQ_CONCAT(&arrivals, &exchange.arrivals);
    exchange.arrival_bytes = 0;
    pthread_cond_broadcast(&exchange.has_room);
    pthread_mutex_unlock(&exchange.lock);

    for (struct arrival *arrival = STAILQ_FIRST(&arrivals), *next; arrival; arrival = next) {
        next = STAILQ_NEXT(arrival, entry);
        if (to_receive)
            arrival->receiver(arrival->message);
        natsMsg_Destroy(arrival->message);
        free(arrival);
    }
}

static void on_wake(struct ev_loop *loop UNUSED, ev_async *watcher UNUSED, int events UNUSED)
{
    unsigned changes = exchange.changes;

    if (own.changes_seen != changes) {
        own.changes_seen = changes;
        own.on_change();
    }
    take_arrivals(true);
}

/* Once a turn, so that the courier finds the turn's letters together and sends them as one. */
static void on_turn_end(struct ev_loop *loop UNUSED, ev_prepare *watcher UNUSED, int events UNUSED)
{
    if (own.has_written)
        pthread_cond_signal(&exchange.wake_courier);
    own.has_written = false;
}

static void report_drops(struct ev_loop *loop UNUSED, ev_timer *timer UNUSED, int events UNUSED)
{
    size_t count = atomic_exchange(&exchange.dropped, 0);

    if (count > 0)
        mw_log(NULL, MW_LOG_WARNING, "%zu messages could not be sent to NATS", count);
}

void link_listen(char *subject, link_receiver *receiver)
{
    assert(exchange.listen_count < LISTENS_MAX);
    exchange.listens[exchange.listen_count].subject = subject;
    exchange.listens[exchange.listen_count++].receiver = receiver;
}

/* libnats' threads are all started from the courier, and so inherit its blocked signals. */
static int start_courier(void)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&own.courier, NULL, courier_main, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

bool link_open(link_receiver *on_call, void (*on_change)(void))
{
    own.on_change = on_change;
    exchange.calls.receiver = on_call;
    exchange.loop = mw_loop();
    ev_async_init(&exchange.wake_loop, on_wake);
    ev_async_start(mw_loop(), &exchange.wake_loop);
    ev_prepare_init(&own.turn_end, on_turn_end);
    ev_set_priority(&own.turn_end, EV_MINPRI);
    ev_prepare_start(mw_loop(), &own.turn_end);
    ev_timer_init(&own.drop_report, report_drops, DROP_REPORT_GAP_S, DROP_REPORT_GAP_S);
    ev_timer_start(mw_loop(), &own.drop_report);

    int error = start_courier();
    if (error != 0)
        mw_boot_error("cannot start a thread: %s", strerror(error));
    return error == 0;
}

void link_close(void)
{
    struct timespec deadline = {0};

    pthread_mutex_lock(&exchange.lock);
    exchange.closing = true;
    pthread_cond_signal(&exchange.wake_courier);
    pthread_mutex_unlock(&exchange.lock);
    take_arrivals(false);
    ev_async_stop(mw_loop(), &exchange.wake_loop);
    ev_prepare_stop(mw_loop(), &own.turn_end);
    ev_timer_stop(mw_loop(), &own.drop_report);

    (void)clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += CLOSE_PATIENCE_S;
    if (pthread_timedjoin_np(own.courier, NULL, &deadline) != 0)
        mw_log(NULL, MW_LOG_WARNING, "NATS does not respond; closing without it");
    report_drops(NULL, NULL, 0);
}

bool link_is_up(void)
{
    return exchange.up;
}

size_t link_max_payload(void)
{
    size_t limit = exchange.max_payload;

    return limit > HEADER_ALLOWANCE ? limit - HEADER_ALLOWANCE : 0;
}

void link_join(const char *subjects, size_t size)
{
    char *copy = copy_bytes(subjects, size);

    pthread_mutex_lock(&exchange.lock);
    free(exchange.subjects);
    exchange.subjects = copy;
    exchange.subjects_size = size;
    pthread_mutex_unlock(&exchange.lock);
    own.has_written = true;
}

static size_t room_for(const char *text)
{
    return text != NULL ? strlen(text) + 1 : 0;
}

static const char *append(char **end, const char *text)
{
    char *start = *end;

    if (text == NULL)
        return NULL;
    *end = mempcpy(start, text, room_for(text));
    return start;
}

/* Takes `data`, in place of the publication's. */
static void post(const struct publication *what, char *data)
{
    struct letter *letter = zeroed(sizeof(*letter) + room_for(what->subject) +
                                   room_for(what->reply) + room_for(what->header_text));
    char *end = (char *)(letter + 1);

    letter->subject = append(&end, what->subject);
    letter->reply = append(&end, what->reply);
    letter->header = what->header;
    letter->header_text = append(&end, what->header_text);
    letter->data = data;
    letter->size = what->size;

    pthread_mutex_lock(&exchange.lock);
    bool fits = exchange.letter_bytes < LETTER_BYTES_MAX;
    if (fits) {
        STAILQ_INSERT_TAIL(&exchange.letters, letter, entry);
        exchange.letter_bytes += letter->size + room_for(what->header_text) + MESSAGE_OVERHEAD;
    }
    pthread_mutex_unlock(&exchange.lock);
    own.has_written = true;
    if (!fits) {
        exchange.dropped++;
        free(data);
        free(letter);
    }
}

void link_publish(const struct publication *publication)
{
    post(publication, copy_bytes(publication->data, publication->size));
}

void link_reply(const char *subject, struct body body)
{
    struct publication reply = {.subject = subject, .size = body.size};

    if (body.format != BODY_JSON) {
        reply.header = HEADER_CONTENT_TYPE;
        reply.header_text = body_media_type(body.format);
    }
    post(&reply, must(body.data));
}
