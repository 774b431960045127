/* subscriptions.c: a client's side of the event bus. Runs in libmwpool, under the client's lock.
 * Owns the subscriptions and the events that wait in them. */
#include "client/subscriptions.h"

#include "base/clock.h"
#include "base/text.h"
#include "wire/pack.h"
#include "wire/read.h"

#define RETRY_NS SECOND

enum {
    EVENT_OVERHEAD = 160 /* about what holding one costs besides its bytes */
};

static const struct client_settings *settings_of(const struct subscriptions *all)
{
    return all->calls->connection->settings;
}

void subscriptions_init(struct subscriptions *all, struct calls *calls)
{
    *all = (struct subscriptions){.calls = calls, .retry_ns = NEVER};
    TAILQ_INIT(&all->due);
}

static struct delivery_list *list_of(struct subscription *subscription)
{
    return subscription->callback != NULL ? &subscription->all->due : &subscription->waiting;
}

static bool hold(struct subscription *subscription, struct mw_event *event, size_t size)
{
    struct delivery *delivery = event != NULL ? malloc(sizeof *delivery) : NULL;
    struct delivery_list *list = list_of(subscription);

    if (delivery == NULL) {
        mw_event_free(event);
        return false;
    }
    *delivery = (struct delivery){.subscription = subscription, .event = event, .size = size};
    TAILQ_INSERT_TAIL(list, delivery, link);
    subscription->held_size += size;
    subscription->all->held_count++;
    return true;
}

/* Waits until the buffer is half empty, so that a slow reader sees a few long gaps rather than
 * one after every event. */
static void report_gap(struct subscription *subscription)
{
    if (subscription->missed > 0 &&
        subscription->held_size <= settings_of(subscription->all)->max_event_size / 2 &&
        hold(subscription, event_create_gap(subscription->missed), EVENT_OVERHEAD))
        subscription->missed = 0;
}

static void note_missed(struct subscription *subscription, uint64_t count)
{
    subscription->missed += MIN(count, MW_MISSED_UNKNOWN - subscription->missed);
    report_gap(subscription);
}

static struct mw_event *release(struct delivery_list *list, struct delivery *delivery)
{
    struct mw_event *event = delivery->event;

    TAILQ_REMOVE(list, delivery, link);
    delivery->subscription->held_size -= delivery->size;
    delivery->subscription->all->held_count--;
    free(delivery);
    return event;
}

struct mw_event *subscriptions_take(struct delivery *delivery)
{
    struct subscription *subscription = delivery->subscription;
    struct mw_event *event = release(list_of(subscription), delivery);

    report_gap(subscription);
    return event;
}

static void offer(struct subscription *subscription, struct span tag, struct span data)
{
    size_t size = tag.size + data.size + EVENT_OVERHEAD;
    size_t held_size = subscription->held_size;
    bool fits =
        held_size == 0 || held_size + size <= settings_of(subscription->all)->max_event_size;

    if (subscription->missed > 0 || !fits || !hold(subscription, event_create(tag, data), size))
        note_missed(subscription, 1);
}

static void receive_event(struct subscriptions *all, struct span rest)
{
    struct subscription *subscription;
    struct span tag;
    struct span data;
    char text[TAG_MAX + 1];

    if (!read_str(&rest, &tag) || !read_value(&rest, &data))
        return;
    text_copy(text, sizeof text, tag);
    LIST_FOREACH (subscription, &all->list, link) {
        if (subscription->active && text_glob(subscription->glob, text))
            offer(subscription, tag, data);
    }
}

void subscriptions_receive(struct subscriptions *all, const struct message *notification)
{
    struct span rest = notification->params;
    struct subscription *subscription;
    uint32_t length;
    uint64_t count;

    if (!read_array(&rest, &length))
        return;
    if (span_is(notification->method, "event")) {
        receive_event(all, rest);
    } else if (span_is(notification->method, "event.missed") && read_uint(&rest, &count)) {
        LIST_FOREACH (subscription, &all->list, link) {
            if (subscription->active)
                note_missed(subscription, count);
        }
    }
}

static void retry_later(struct subscriptions *all)
{
    all->retry_ns = MIN(all->retry_ns, clock_now_ns() + RETRY_NS);
}

static void on_subscribed(void *context, const struct mw_answer *answer)
{
    struct subscription *subscription = context;
    enum mw_code code = mw_answer_code(answer);

    subscription->call = 0;
    mw_answer_free(subscription->refusal);
    subscription->refusal = NULL;
    if (code == MW_OK) {
        /* Only now, so that whoever catches up on hearing of the gap leaves no hole. */
        if (subscription->interrupted)
            note_missed(subscription, MW_MISSED_UNKNOWN);
        subscription->interrupted = false;
        subscription->active = true;
        return;
    }
    bool outage = code == MW_TIMEOUT || code == MW_DISCONNECTED || code == MW_UNAVAILABLE;
    if (!outage || settings_of(subscription->all)->fail_fast)
        subscription->refusal = mw_answer_copy(answer);
    if (outage || code == MW_OVERLOADED)
        retry_later(subscription->all);
}

static struct call *call_with_glob(struct subscription *subscription, const char *method,
                                   int64_t now_ns)
{
    struct subscriptions *all = subscription->all;
    struct buf params = {0};
    struct call *call = NULL;

    pack_array(&params, 1);
    pack_text(&params, subscription->glob);
    if (!params.failed) {
        struct message message = {.method = span_of(method), .params = buf_span(&params)};

        call =
            calls_add(all->calls, CALL_INTERNAL, &message, now_ns + settings_of(all)->timeout_ns);
    }
    buf_release(&params);
    return call;
}

static struct call *ask(struct subscription *subscription, int64_t now_ns)
{
    struct call *call = call_with_glob(subscription, "event.subscribe", now_ns);

    if (call == NULL) {
        retry_later(subscription->all);
        return NULL;
    }
    call->callback = on_subscribed;
    call->context = subscription;
    subscription->call = call->id;
    return call;
}

struct subscription *subscriptions_add(struct subscriptions *all, const char *glob, int64_t now_ns)
{
    size_t size = strlen(glob) + 1;
    struct subscription *subscription = calloc(1, sizeof *subscription + size);

    if (subscription == NULL)
        return NULL;
    subscription->all = all;
    subscription->id = calls_next_id(all->calls);
    memcpy(subscription->glob, glob, size);
    TAILQ_INIT(&subscription->waiting);
    LIST_INSERT_HEAD(&all->list, subscription, link);
    (void)ask(subscription, now_ns);
    return subscription;
}

struct subscription *subscriptions_find(struct subscriptions *all, uint32_t id)
{
    struct subscription *subscription;

    LIST_FOREACH (subscription, &all->list, link) {
        if (subscription->id == id)
            return subscription;
    }
    return NULL;
}

/* The server holds each glob once, however many subscriptions here share it. */
static void tell_server_to_stop(struct subscription *removed, int64_t now_ns)
{
    struct subscription *other;

    if (connection_transport(removed->all->calls->connection) == NULL)
        return;
    LIST_FOREACH (other, &removed->all->list, link) {
        if (strcmp(other->glob, removed->glob) == 0)
            return;
    }
    struct call *call = call_with_glob(removed, "event.unsubscribe", now_ns);
    if (call != NULL)
        call->this_connection = true;
}

void subscriptions_remove(struct subscription *subscription, int64_t now_ns)
{
    struct calls *calls = subscription->all->calls;
    struct call *call = calls_find(calls, subscription->call);
    struct delivery_list *list = list_of(subscription);
    struct delivery *next;

    LIST_REMOVE(subscription, link);
    if (call != NULL) {
        call->callback = NULL;
        calls_cancel(calls, call, now_ns);
    }
    tell_server_to_stop(subscription, now_ns);
    for (struct delivery *delivery = TAILQ_FIRST(list); delivery != NULL; delivery = next) {
        next = TAILQ_NEXT(delivery, link);
        if (delivery->subscription == subscription)
            mw_event_free(release(list, delivery));
    }
    mw_answer_free(subscription->refusal);
    free(subscription);
}

void subscriptions_retry(struct subscriptions *all, int64_t now_ns)
{
    struct subscription *subscription;

    all->retry_ns = NEVER;
    LIST_FOREACH (subscription, &all->list, link) {
        if (subscription->active || subscription->call != 0)
            continue;
        /* Ahead of the calls that wait, since those may cause events. */
        struct call *call = ask(subscription, now_ns);
        if (call != NULL)
            calls_move_to_front(all->calls, call);
    }
}

void subscriptions_disconnect(struct subscriptions *all, int64_t now_ns)
{
    struct subscription *subscription;

    LIST_FOREACH (subscription, &all->list, link) {
        subscription->interrupted |= subscription->active;
        subscription->active = false;
    }
    subscriptions_retry(all, now_ns);
}
