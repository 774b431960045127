/* link.c: pass messages between the loop and libnats' threads, within bounds. Runs in the bridge.
 * Owns the exchange and the I/O thread. */
#include "services/nats/link.h"

#include <assert.h>
#include <mwpool/worker.h>
#include <signal.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "services/nats/io_thread.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"

#define OUTGOING_BYTES_MAX (256 * MIB)
#define OUTGOING_BYTES_AMPLE (16 * MIB)
#define INCOMING_BYTES_MAX (16 * MIB)
#define MESSAGE_OVERHEAD 256
#define CLOSE_PATIENCE_S 2 /* with the time that was spent in vain on leaving the group */
#define DROP_REPORT_GAP_S 10.0

struct exchange exchange = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .wake_io_thread = PTHREAD_COND_INITIALIZER,
    .has_room = PTHREAD_COND_INITIALIZER,
    .outgoing = STAILQ_HEAD_INITIALIZER(exchange.outgoing),
    .too_large = STAILQ_HEAD_INITIALIZER(exchange.too_large),
    .incoming = STAILQ_HEAD_INITIALIZER(exchange.incoming),
    .max_payload = MIB,
};

static struct {
    pthread_t io_thread;
    void (*on_change)(void);
    unsigned transitions_seen;
    ev_prepare turn_end;
    bool has_written;
    ev_timer drop_report;
} own;

void exchange_deliver(natsConnection *connection UNUSED, natsSubscription *subscription UNUSED,
                      natsMsg *message, void *listen)
{
    struct incoming *in = xmalloc(sizeof(*in));

    in->message = message;
    in->listen = listen;
    pthread_mutex_lock(&exchange.lock);
    /* The loop ends this wait; or else the watchdog ends the process. */
    while (exchange.incoming_bytes > INCOMING_BYTES_MAX && !exchange.closing)
        pthread_cond_wait(&exchange.has_room, &exchange.lock);
    if (!exchange.closing) {
        if (STAILQ_EMPTY(&exchange.incoming))
            ev_async_send(exchange.loop, &exchange.wake_loop);
        STAILQ_INSERT_TAIL(&exchange.incoming, in, entry);
        exchange.incoming_bytes += (size_t)natsMsg_GetDataLength(message) + MESSAGE_OVERHEAD;
        in = NULL;
    }
    pthread_mutex_unlock(&exchange.lock);
    if (in != NULL)
        natsMsg_Destroy(message);
    free(in);
}

static void wake_loop_and_unlock(void)
{
    if (!exchange.closing)
        ev_async_send(exchange.loop, &exchange.wake_loop);
    pthread_mutex_unlock(&exchange.lock);
}

void exchange_set_trouble(const char *trouble)
{
    pthread_mutex_lock(&exchange.lock);
    exchange.up = trouble == NULL;
    text_copy(exchange.trouble.text, sizeof(exchange.trouble.text),
              span_of(trouble != NULL ? trouble : ""));
    exchange.transitions++;
    wake_loop_and_unlock();
}

void exchange_return_too_large(struct outgoing *outgoing)
{
    pthread_mutex_lock(&exchange.lock);
    STAILQ_INSERT_TAIL(&exchange.too_large, outgoing, entry);
    wake_loop_and_unlock();
}

void exchange_post_news(void)
{
    pthread_mutex_lock(&exchange.lock);
    exchange.changes.has_news = true;
    pthread_cond_signal(&exchange.wake_io_thread);
    pthread_mutex_unlock(&exchange.lock);
}

void exchange_count_members(int change)
{
    pthread_mutex_lock(&exchange.lock);
    exchange.members += change;
    wake_loop_and_unlock();
}

void outgoing_destroy(struct outgoing *outgoing)
{
    buf_release(&outgoing->data);
    free(outgoing);
}

static void take_too_large(void)
{
    struct outgoing_queue queue = STAILQ_HEAD_INITIALIZER(queue);

    pthread_mutex_lock(&exchange.lock);
    STAILQ_CONCAT(&queue, &exchange.too_large);
    pthread_mutex_unlock(&exchange.lock);
    for (struct outgoing *each = STAILQ_FIRST(&queue), *next; each != NULL; each = next) {
        next = STAILQ_NEXT(each, entry);
        if (each->what.on_too_large != NULL && !exchange.closing)
            each->what.on_too_large(&each->what);
        else
            exchange.dropped++;
        outgoing_destroy(each);
    }
}

static void take_incoming(bool to_receive)
{
    struct incoming_queue incoming = STAILQ_HEAD_INITIALIZER(incoming);

    pthread_mutex_lock(&exchange.lock);
    STAILQ_CONCAT(&incoming, &exchange.incoming);
    exchange.incoming_bytes = 0;
    pthread_cond_broadcast(&exchange.has_room);
    pthread_mutex_unlock(&exchange.lock);

    for (struct incoming *in = STAILQ_FIRST(&incoming), *next; in; in = next) {
        next = STAILQ_NEXT(in, entry);
        if (to_receive)
            in->listen->receiver(in->message);
        if (!to_receive || in->listen != &exchange.calls)
            natsMsg_Destroy(in->message);
        free(in);
    }
}

static void on_wake(struct ev_loop *loop UNUSED, ev_async *watcher UNUSED, int events UNUSED)
{
    unsigned transitions = exchange.transitions;

    if (own.transitions_seen != transitions) {
        own.transitions_seen = transitions;
        own.on_change();
    }
    take_too_large();
    take_incoming(true);
}

/* Once a turn, so that the I/O thread finds the turn's messages together and sends them as one. */
static void on_turn_end(struct ev_loop *loop UNUSED, ev_prepare *watcher UNUSED, int events UNUSED)
{
    if (own.has_written)
        pthread_cond_signal(&exchange.wake_io_thread);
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

/* libnats' threads are all started from the I/O thread, and so inherit its blocked signals. */
static int start_io_thread(void)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&own.io_thread, NULL, io_thread_main, NULL);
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
    link_reload();

    int error = start_io_thread();
    if (error != 0)
        mw_boot_error("cannot start a thread: %s", strerror(error));
    return error == 0;
}

void link_close(void)
{
    struct timespec deadline = {0};

    pthread_mutex_lock(&exchange.lock);
    exchange.closing = true;
    pthread_cond_signal(&exchange.wake_io_thread);
    pthread_mutex_unlock(&exchange.lock);
    take_incoming(false);
    ev_async_stop(mw_loop(), &exchange.wake_loop);
    ev_prepare_stop(mw_loop(), &own.turn_end);
    ev_timer_stop(mw_loop(), &own.drop_report);

    (void)clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += CLOSE_PATIENCE_S - (link_is_in_group() ? LEAVE_PATIENCE_S : 0);
    if (pthread_timedjoin_np(own.io_thread, NULL, &deadline) != 0)
        mw_log(NULL, MW_LOG_WARNING, "NATS does not respond; closing without it");
    take_too_large();
    report_drops(NULL, NULL, 0);
}

bool link_is_up(void)
{
    return exchange.up;
}

struct endpoint_text link_trouble(void)
{
    pthread_mutex_lock(&exchange.lock);

    const struct endpoint_text trouble = exchange.trouble;
    pthread_mutex_unlock(&exchange.lock);
    return trouble;
}

bool link_is_in_group(void)
{
    pthread_mutex_lock(&exchange.lock);

    const bool is_in = exchange.members > 0 || !STAILQ_EMPTY(&exchange.incoming);
    pthread_mutex_unlock(&exchange.lock);
    return is_in;
}

size_t link_max_payload(void)
{
    size_t limit = exchange.max_payload;

    return limit > HEADER_ALLOWANCE ? limit - HEADER_ALLOWANCE : 0;
}

bool link_fits(size_t size)
{
    if (size <= link_max_payload())
        return true;
    pthread_mutex_lock(&exchange.lock);
    exchange.changes.doubts_limit = true;
    pthread_mutex_unlock(&exchange.lock);
    own.has_written = true;
    return false;
}

static void post_change(struct buf *place, bool *has_changed, struct span value)
{
    pthread_mutex_lock(&exchange.lock);
    buf_clear(place);
    buf_append(place, value.data, value.size);
    if (place->failed)
        abort();
    *has_changed = true;
    pthread_mutex_unlock(&exchange.lock);
    own.has_written = true;
}

void link_reload(void)
{
    post_change(&exchange.changes.config, &exchange.changes.has_config,
                buf_span(&settings.encoded));
}

void link_join(struct span subjects)
{
    post_change(&exchange.changes.subjects, &exchange.changes.has_subjects, subjects);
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

static size_t room_for_texts(const struct publication *what)
{
    return room_for(what->subject) + room_for(what->reply) + room_for(what->header_text);
}

struct outgoing *outgoing_create(const struct publication *what, struct buf *data)
{
    struct outgoing *out = xmalloc(sizeof(*out) + room_for_texts(what));
    char *end = (char *)(out + 1);

    *out = (struct outgoing){.what = *what, .data = *data};
    out->what.data = data->data;
    out->what.size = data->size;
    *data = (struct buf){0};
    out->what.subject = append(&end, what->subject);
    out->what.reply = append(&end, what->reply);
    out->what.header_text = append(&end, what->header_text);
    return out;
}

bool link_has_room(void)
{
    pthread_mutex_lock(&exchange.lock);

    const bool has_room = exchange.outgoing_bytes < OUTGOING_BYTES_AMPLE;
    pthread_mutex_unlock(&exchange.lock);
    return has_room;
}

void link_publish_buffer(const struct publication *what, struct buf *data)
{
    const size_t texts = room_for_texts(what);
    struct outgoing *out = outgoing_create(what, data);

    pthread_mutex_lock(&exchange.lock);
    bool fits = exchange.outgoing_bytes < OUTGOING_BYTES_MAX && !out->data.failed;
    if (fits) {
        STAILQ_INSERT_TAIL(&exchange.outgoing, out, entry);
        exchange.outgoing_bytes += out->data.size + out->data.room + texts + MESSAGE_OVERHEAD;
    }
    pthread_mutex_unlock(&exchange.lock);
    own.has_written = true;
    if (!fits) {
        exchange.dropped++;
        outgoing_destroy(out);
    }
}

void link_publish(const struct publication *what)
{
    struct buf data = {0};

    buf_append(&data, what->data, what->size);
    link_publish_buffer(what, &data);
}
