/* events.c: fire and subscribe. Runs in a worker. The router knows each glob once and sends each
 * event once, as it was fired; this file copies it to every subscription that wants it, each with
 * its own bound and its own spelling. */
#include "worker/events.h"

#include <mwpool/service.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "wire/answer.h"
#include "wire/message.h"
#include "wire/plain.h"
#include "wire/typed.h"
#include "worker/calls.h"
#include "worker/outbox.h"
#include "worker/pool_settings.h"
#include "worker/value.h"
#include "worker/wait.h"

#define KEPT_BYTES_MAX (8 * MIB) /* in one subscription, and then one more event */
#define ITEM_OVERHEAD_BYTES 256
#define EVENT_ENVELOPE_BYTES 16

enum {
    SUBSCRIPTIONS_MAX = 1024
};

/* An event, or a gap. */
struct item {
    struct subscription *subscription;
    struct mw_event *event;
    uint64_t missed;
    size_t size;
    struct delivery delivery;
    TAILQ_ENTRY(item) in_kept;
};

struct subscription {
    uint64_t id;
    char *glob;
    mw_event_callback *callback;
    void *context;
    bool typed;
    enum mw_code refusal; /* the router's */
    TAILQ_HEAD(items, item) kept;
    size_t kept_bytes;
    TAILQ_ENTRY(subscription) in_all;
};

static TAILQ_HEAD(, subscription) subscriptions = TAILQ_HEAD_INITIALIZER(subscriptions);
static size_t subscription_count;
static uint64_t last_id;

enum mw_code mw_fire(const char *tag, msgpack_object data)
{
    if (!runtime_admits(__func__, ANY_THREAD))
        return MW_DENIED;
    if (!name_is_valid(tag, TAG_MAX))
        return refuse(MW_BAD_REQUEST, "an event's tag must be 1 to %d bytes of UTF-8", TAG_MAX);
    if (!pool_settings.service && strncmp(tag, RESERVED_PREFIX, strlen(RESERVED_PREFIX)) == 0)
        return refuse(MW_DENIED, "the tag \"%s\" is reserved: only the pool fires %s*", tag,
                      RESERVED_PREFIX);

    struct event_head head = {(uint32_t)strlen(tag)};
    struct span encoded;
    runtime_lock();

    enum mw_code code =
        value_encode(&data, AROUND_EVENT_DATA, EVENT_ENVELOPE_BYTES + head.tag_size, &encoded);
    if (code != MW_OK) {
        refuse(code, "the data of event \"%s\" %s", tag, mw_last_error());
    } else {
        code =
            outbox_try(RECORD_FIRE, 0, (struct span[]){HEAD_PART(head), span_of(tag), encoded}, 3);
        if (code != MW_OK)
            runtime.page->events_dropped++;
    }
    runtime_unlock();
    return code;
}

static struct subscription *find(uint64_t id)
{
    struct subscription *subscription;

    TAILQ_FOREACH (subscription, &subscriptions, in_all) {
        if (subscription->id == id)
            return subscription;
    }
    return NULL;
}

static bool router_knows(const char *glob)
{
    const struct subscription *subscription;

    TAILQ_FOREACH (subscription, &subscriptions, in_all) {
        if (subscription->refusal == MW_OK && strcmp(subscription->glob, glob) == 0)
            return true;
    }
    return false;
}

/* Frees the item, and gives its event to the caller. */
static struct mw_event *take(struct subscription *subscription, struct item *item)
{
    struct mw_event *event = item->event != NULL ? item->event : event_create_gap(item->missed);

    if (event == NULL)
        abort(); /* as xmalloc would */
    inbox_withdraw(&item->delivery);
    TAILQ_REMOVE(&subscription->kept, item, in_kept);
    subscription->kept_bytes -= item->size;
    free(item);
    return event;
}

static void deliver(struct delivery *delivery)
{
    struct item *item = CONTAINER_OF(delivery, struct item, delivery);
    mw_event_callback *callback = item->subscription->callback;
    void *context = item->subscription->context;
    struct mw_event *event = take(item->subscription, item);

    request_enter_callback(NULL);
    callback(context, event);
    request_leave_callback();
    mw_event_free(event);
}

static struct item *keep(struct subscription *subscription, struct mw_event *event, size_t size)
{
    struct item *item = xcalloc(1, sizeof(*item));

    item->subscription = subscription;
    item->event = event;
    item->size = size + ITEM_OVERHEAD_BYTES;
    item->delivery.deliver = deliver;
    TAILQ_INSERT_TAIL(&subscription->kept, item, in_kept);
    subscription->kept_bytes += item->size;
    if (subscription->callback != NULL)
        inbox_post(&item->delivery);
    return item;
}

static void note_missed(struct subscription *subscription, uint64_t count)
{
    struct item *last = TAILQ_LAST(&subscription->kept, items);

    if (last == NULL || last->event != NULL)
        last = keep(subscription, NULL, 0);
    last->missed += count;
}

/* Data that is empty could not be spelled for this subscription. */
static void receive(struct subscription *subscription, const char *tag, struct span data)
{
    const bool fits = data.size > 0 && subscription->kept_bytes < KEPT_BYTES_MAX;
    struct mw_event *event = fits ? event_create(span_of(tag), data) : NULL;

    if (event != NULL)
        keep(subscription, event, strlen(tag) + data.size);
    else
        note_missed(subscription, 1);
}

static void distribute(const char *tag, struct span data)
{
    const bool holds_typed = typed_is_in(data);
    struct subscription *subscription;
    struct buf plain = {0};
    bool spelled = false;

    TAILQ_FOREACH (subscription, &subscriptions, in_all) {
        const bool spells = holds_typed && !subscription->typed;

        if (!text_glob(subscription->glob, tag))
            continue;
        if (spells && !spelled)
            plain_spell(&plain, data, AROUND_EVENT_DATA, pool_settings.max_message);
        spelled |= spells;
        receive(subscription, tag, spells ? buf_span(&plain) : data);
    }
    buf_release(&plain);
}

void events_receive(struct span body)
{
    struct event_head head = {0};
    char tag[TAG_MAX + 1];

    memcpy(&head, body.data, MIN(body.size, sizeof(head)));
    if (head.tag_size > TAG_MAX || body.size <= sizeof(head) + head.tag_size)
        runtime_check_channel(CHANNEL_CORRUPT);
    memcpy(tag, body.data + sizeof(head), head.tag_size);
    tag[head.tag_size] = '\0';

    size_t data_at = sizeof(head) + head.tag_size;
    distribute(tag, (struct span){body.data + data_at, body.size - data_at});
}

void events_note_missed(uint64_t count)
{
    struct subscription *subscription;

    TAILQ_FOREACH (subscription, &subscriptions, in_all)
        note_missed(subscription, count);
}

static void note_refusal(uint64_t id, const struct mw_answer *answer)
{
    struct subscription *subscription = mw_answer_code(answer) != MW_OK ? find(id) : NULL;

    if (subscription == NULL)
        return;
    subscription->refusal = mw_answer_code(answer);
    if (runtime.stage < STAGE_CLOSING && !runtime.router_gone)
        log_error("cannot subscribe to \"%s\": %s", subscription->glob, mw_answer_message(answer));
}

static enum mw_code add(const char *glob, const struct subscription *model)
{
    if (subscription_count >= SUBSCRIPTIONS_MAX)
        return refuse(MW_OVERLOADED, "a worker may have %d subscriptions", SUBSCRIPTIONS_MAX);
    inbox_collect(); /* what has come already is from before this subscription */

    uint64_t id = ++last_id;
    enum mw_code code =
        router_knows(glob) ? MW_OK : calls_ask("event.subscribe", glob, note_refusal, id);
    if (code != MW_OK)
        return code;

    struct subscription *subscription = xmalloc(sizeof(*subscription));
    *subscription = *model;
    subscription->id = id;
    subscription->glob = xstrdup(glob);
    TAILQ_INIT(&subscription->kept);
    TAILQ_INSERT_TAIL(&subscriptions, subscription, in_all);
    subscription_count++;
    return MW_OK;
}

static enum mw_code subscribe(const char *glob, const struct subscription *model,
                              uint64_t *subscription)
{
    if (!runtime_admits("mw_subscribe", MAIN_THREAD))
        return MW_DENIED;
    if (!name_is_valid(glob, TAG_MAX))
        return refuse(MW_BAD_REQUEST, "a glob must be 1 to %d bytes of UTF-8", TAG_MAX);
    runtime_lock();

    enum mw_code code = add(glob, model);
    if (code == MW_OK && subscription != NULL)
        *subscription = last_id;
    runtime_unlock();
    return code;
}

enum mw_code mw_subscribe(const char *glob, mw_event_callback *callback, void *context,
                          uint64_t *subscription)
{
    return subscribe(glob, &(struct subscription){.callback = callback, .context = context},
                     subscription);
}

enum mw_code mw_service_subscribe_typed(const char *glob, mw_event_callback *callback,
                                        void *context, uint64_t *subscription)
{
    const struct subscription model = {.callback = callback, .context = context, .typed = true};

    return subscribe(glob, &model, subscription);
}

static void unsubscribe(struct subscription *subscription)
{
    struct item *item = TAILQ_FIRST(&subscription->kept);

    while (item != NULL) {
        struct item *next = TAILQ_NEXT(item, in_kept);

        mw_event_free(take(subscription, item));
        item = next;
    }
    TAILQ_REMOVE(&subscriptions, subscription, in_all);
    subscription_count--;
    /* If the router cannot be told, its events match nothing here and are dropped. */
    if (!router_knows(subscription->glob))
        calls_ask("event.unsubscribe", subscription->glob, NULL, 0);
    free(subscription->glob);
    free(subscription);
}

enum mw_code mw_unsubscribe(uint64_t id)
{
    if (!runtime_admits(__func__, MAIN_THREAD))
        return MW_DENIED;
    runtime_lock();

    struct subscription *subscription = find(id);
    bool found = subscription != NULL;
    if (found)
        unsubscribe(subscription);
    runtime_unlock();
    return found ? MW_OK : refuse(MW_NOT_FOUND, "%s: there is no such subscription", __func__);
}

static bool has_event(void *context)
{
    const struct subscription *subscription = context;

    return !TAILQ_EMPTY(&subscription->kept) || subscription->refusal != MW_OK;
}

static enum mw_code next_event(struct mw_request *handle, struct subscription *subscription,
                               int64_t timeout_ms, struct mw_event **event)
{
    if (subscription == NULL || subscription->callback != NULL)
        return refuse(MW_NOT_FOUND, "mw_next_event needs a subscription that has no callback");

    enum mw_code code = wait_for(&(struct wait){
        .is_over = has_event,
        .context = subscription,
        .deadline_ns = wait_deadline_ns(request_find(handle), timeout_ms),
        .request = handle,
    });
    if (code != MW_OK)
        return code;
    if (TAILQ_EMPTY(&subscription->kept))
        return explain(subscription->refusal, "the router refused the subscription");
    *event = take(subscription, TAILQ_FIRST(&subscription->kept));
    return MW_OK;
}

enum mw_code mw_next_event(struct mw_request *request, uint64_t subscription, int64_t timeout_ms,
                           struct mw_event **event)
{
    *event = NULL;
    if (!runtime_admits(__func__, MAY_BLOCK))
        return MW_DENIED;
    runtime_lock();

    enum mw_code code = next_event(request, find(subscription), timeout_ms, event);
    runtime_unlock();
    return code;
}
