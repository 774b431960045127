/* events.c: fire and subscribe. Runs in a worker. The router knows each glob once and sends each
 * event once, as it was fired; this file keeps it for every subscription that wants it, each with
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
#include "wire/read.h"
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

/* One spelling of an event, for all the subscriptions that have yet to take it. */
struct shared_event {
    struct mw_event *event; /* NULL if it could not be made */
    size_t holders;
};

/* An event, or a gap. */
struct item {
    struct subscription *subscription;
    struct shared_event *shared;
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

static void let_go(struct shared_event *shared)
{
    if (shared == NULL || --shared->holders > 0)
        return;
    mw_event_free(shared->event);
    free(shared);
}

static void discard(struct subscription *subscription, struct item *item)
{
    inbox_withdraw(&item->delivery);
    TAILQ_REMOVE(&subscription->kept, item, in_kept);
    subscription->kept_bytes -= item->size;
    let_go(item->shared);
    free(item);
}

/* Frees the item, and gives the caller an event of its own. */
static struct mw_event *take(struct subscription *subscription, struct item *item)
{
    struct shared_event *shared = item->shared;
    struct mw_event *event;

    if (shared == NULL) {
        event = event_create_gap(item->missed);
    } else if (shared->holders > 1) {
        event = mw_event_copy(shared->event);
    } else {
        event = shared->event;
        shared->event = NULL;
    }
    discard(subscription, item);
    return xcheck(event != NULL ? event : event_create_gap(1));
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

static struct item *keep(struct subscription *subscription, struct shared_event *shared,
                         size_t size)
{
    struct item *item = xcalloc(1, sizeof(*item));

    item->subscription = subscription;
    item->shared = shared;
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

    if (last == NULL || last->shared != NULL)
        last = keep(subscription, NULL, 0);
    last->missed += count;
}

static struct shared_event *share(const char *tag, struct span data, bool spells)
{
    struct shared_event *shared = xmalloc(sizeof(*shared));
    struct buf plain = {0};

    if (spells) {
        plain_spell(&plain, data, AROUND_EVENT_DATA, pool_settings.max_message);
        data = buf_span(&plain);
    }
    *shared = (struct shared_event){data.size > 0 ? event_create(span_of(tag), data) : NULL, 1};
    buf_release(&plain);
    return shared;
}

static void distribute(const char *tag, struct span data)
{
    const bool holds_typed = typed_is_in(data);
    struct shared_event *as_fired = NULL, *plain = NULL;
    struct subscription *subscription;

    TAILQ_FOREACH (subscription, &subscriptions, in_all) {
        const bool spells = holds_typed && !subscription->typed;
        const bool fits = subscription->kept_bytes < KEPT_BYTES_MAX;
        struct shared_event **shared = spells ? &plain : &as_fired;

        if (!text_glob(subscription->glob, tag))
            continue;
        if (fits && *shared == NULL)
            *shared = share(tag, data, spells);
        if (!fits || (*shared)->event == NULL) {
            note_missed(subscription, 1);
            continue;
        }
        (*shared)->holders++;
        keep(subscription, *shared, strlen(tag) + event_data_span((*shared)->event).size);
    }
    let_go(as_fired);
    let_go(plain);
}

void events_receive(struct span body)
{
    struct message notification;
    char tag[TAG_MAX + 1];
    struct span name = {0};

    if (message_parse(body, &notification) != NULL)
        runtime_check_channel(CHANNEL_CORRUPT);

    struct span data = items_of(notification.params);
    if (!read_str(&data, &name) || data.size == 0)
        runtime_check_channel(CHANNEL_CORRUPT);
    text_copy(tag, sizeof(tag), name);
    distribute(tag, data);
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
    if (!runtime_admits("mw_subscribe", model->callback != NULL ? MAIN_THREAD : VIEW_THREAD))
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

        discard(subscription, item);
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
    if (!runtime_admits(__func__, VIEW_THREAD))
        return MW_DENIED;
    runtime_lock();

    struct subscription *subscription = find(id);
    bool found = subscription != NULL;
    if (found)
        unsubscribe(subscription);
    runtime_unlock();
    return found ? MW_OK : refuse(MW_NOT_FOUND, "%s: there is no such subscription", __func__);
}

/* By its number, since another thread may end it during the wait. */
static bool has_event(void *id)
{
    const struct subscription *subscription = find(*(const uint64_t *)id);

    return subscription == NULL || subscription->callback != NULL ||
           !TAILQ_EMPTY(&subscription->kept) || subscription->refusal != MW_OK;
}

static enum mw_code next_event(struct mw_request *handle, uint64_t id, int64_t timeout_ms,
                               struct mw_event **event)
{
    enum mw_code code = wait_for(&(struct wait){
        .is_over = has_event,
        .context = &id,
        .deadline_ns = wait_deadline_ns(request_find(handle), timeout_ms),
        .request = handle,
    });
    if (code != MW_OK)
        return code;

    struct subscription *subscription = find(id);
    if (subscription == NULL || subscription->callback != NULL)
        return refuse(MW_NOT_FOUND, "mw_next_event needs a subscription that has no callback");
    if (TAILQ_EMPTY(&subscription->kept))
        return explain(subscription->refusal, "the router refused the subscription");
    *event = take(subscription, TAILQ_FIRST(&subscription->kept));
    return MW_OK;
}

enum mw_code mw_next_event(struct mw_request *request, uint64_t subscription, int64_t timeout_ms,
                           struct mw_event **event)
{
    *event = NULL;
    if (!runtime_admits(__func__, VIEW_MAY_BLOCK))
        return MW_DENIED;
    runtime_lock();

    enum mw_code code = next_event(request, subscription, timeout_ms, event);
    runtime_unlock();
    return code;
}
