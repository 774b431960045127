/* api_events.c: the public functions of the event bus. Runs in libmwpool. */
#include "base/clock.h"
#include "base/text.h"
#include "client/handle.h"
#include "wire/pack.h"
#include "wire/scan.h"

static enum mw_code check_tag(const char *what, const char *text)
{
    if (text == NULL || text[0] == '\0' || strlen(text) > TAG_MAX || !text_is_utf8(span_of(text)))
        return client_fail(MW_BAD_REQUEST, "%s must be 1 to %d bytes of UTF-8", what, TAG_MAX);
    return MW_OK;
}

enum mw_code mw_client_fire(struct mw_client *client, const char *tag, const void *data,
                            size_t data_size)
{
    struct span value = data != NULL ? (struct span){data, data_size} : span_of("\xc0");
    struct buf params = {0};

    if (check_tag("a tag", tag) != MW_OK)
        return MW_BAD_REQUEST;
    /* The server would refuse it too, but nobody hears the refusal of a notification. */
    if (strncmp(tag, RESERVED_PREFIX, strlen(RESERVED_PREFIX)) == 0)
        return client_fail(MW_DENIED, "only the pool fires tags that start with " RESERVED_PREFIX);
    if (scan_whole(value, 0) == SCAN_MALFORMED)
        return client_fail(MW_BAD_REQUEST, "an event's data must be one MessagePack value");
    pack_array(&params, 2);
    pack_text(&params, tag);
    buf_append(&params, value.data, value.size);

    enum mw_code code = params.failed
                            ? client_fail(MW_OVERLOADED, "out of memory")
                            : mw_client_notify(client, "event.fire", params.data, params.size);
    buf_release(&params);
    return code;
}

static enum mw_code subscribe(struct core *core, const char *glob, mw_event_callback *callback,
                              void *context, uint32_t *id)
{
    int64_t now_ns = clock_now_ns();
    struct subscription *subscription = subscriptions_add(&core->subscriptions, glob, now_ns);

    if (subscription == NULL)
        return client_fail(MW_OVERLOADED, "out of memory");
    subscription->callback = callback;
    subscription->context = context;
    if (id != NULL)
        *id = subscription->id;
    core_send_soon(core, now_ns);
    return MW_OK;
}

enum mw_code mw_client_subscribe(struct mw_client *client, const char *glob,
                                 mw_event_callback *callback, void *context, uint32_t *subscription)
{
    struct core *core;
    enum mw_code code = check_tag("a glob", glob);

    if (code == MW_OK)
        code = client_enter(client, &core);
    if (code != MW_OK)
        return code;
    code = client_check_room(core, strlen(glob));
    if (code == MW_OK)
        code = subscribe(core, glob, callback, context, subscription);
    client_leave(core);
    return code;
}

void mw_client_unsubscribe(struct mw_client *client, uint32_t subscription)
{
    struct core *core;

    if (client_enter(client, &core) != MW_OK)
        return;

    struct subscription *found = subscriptions_find(&core->subscriptions, subscription);
    if (found != NULL) {
        int64_t now_ns = clock_now_ns();

        subscriptions_remove(found, now_ns);
        core_send_soon(core, now_ns);
    }
    client_leave(core);
}

/* Waiters go by id, because another thread may end the subscription meanwhile. */
static bool is_settled(struct core *core, void *id)
{
    struct subscription *found = subscriptions_find(&core->subscriptions, *(uint32_t *)id);

    return found == NULL || found->active || found->refusal != NULL;
}

static bool has_event(struct core *core, void *id)
{
    struct subscription *found = subscriptions_find(&core->subscriptions, *(uint32_t *)id);

    return found == NULL || found->callback != NULL || !TAILQ_EMPTY(&found->waiting) ||
           found->refusal != NULL;
}

static enum mw_code explain_absence(const struct core *core)
{
    if (core->closed)
        return client_fail(MW_CANCELLED, "the client was closed");
    return client_fail(MW_NOT_FOUND, "the subscription has ended, or was made before a fork");
}

static enum mw_code explain_unconfirmed(const struct core *core,
                                        const struct subscription *subscription)
{
    const struct connection *connection = &core->connection;
    const char *name = connection->settings->name.text;

    if (subscription->refusal != NULL)
        return client_fail(mw_answer_code(subscription->refusal), "%s",
                           mw_answer_message(subscription->refusal));
    if (subscription->active)
        return client_fail(MW_TIMEOUT, "no event came by the deadline");
    if (connection_transport(connection) != NULL)
        return client_fail(MW_TIMEOUT, "the server at %s has yet to take the subscription", name);
    return client_fail(MW_TIMEOUT, "cannot reach a server at %s: %s", name, connection->why.text);
}

static struct subscription *wait_on(struct core *core, core_condition *condition, uint32_t id,
                                    uint32_t timeout_ms)
{
    (void)core_wait(core, condition, &id, clock_now_ns() + timeout_ms * MILLISECOND);
    return subscriptions_find(&core->subscriptions, id);
}

enum mw_code mw_client_confirm(struct mw_client *client, uint32_t subscription, uint32_t timeout_ms)
{
    struct core *core;
    enum mw_code code = client_enter(client, &core);

    if (code != MW_OK)
        return code;

    struct subscription *found = wait_on(core, is_settled, subscription, timeout_ms);
    if (found == NULL)
        code = explain_absence(core);
    else if (!found->active)
        code = explain_unconfirmed(core, found);
    client_leave(core);
    return code;
}

enum mw_code mw_client_next_event(struct mw_client *client, uint32_t subscription,
                                  uint32_t timeout_ms, struct mw_event **event)
{
    struct core *core;
    enum mw_code code = client_enter(client, &core);

    *event = NULL;
    if (code != MW_OK)
        return code;

    struct subscription *found = wait_on(core, has_event, subscription, timeout_ms);
    if (found == NULL)
        code = explain_absence(core);
    else if (found->callback != NULL)
        code = client_fail(MW_BAD_REQUEST, "this subscription's events go to its callback");
    else if (TAILQ_EMPTY(&found->waiting))
        code = explain_unconfirmed(core, found);
    else
        *event = subscriptions_take(TAILQ_FIRST(&found->waiting));
    client_leave(core);
    return code;
}
