/* events.c: the event bus. Firing never waits: a subscriber with too much unsent misses events,
 * and is told how many, in their place in the order. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "router/core/internal.h"
#include "wire/pack.h"

#define UNSENT_MAX_BYTES (8 * MIB)

enum {
    GLOBS_MAX = 256,
};

const char *events_check_tag(struct span tag)
{
    if (tag.size == 0 || tag.size > TAG_MAX)
        return "must be 1 to 1024 bytes long";
    if (memchr(tag.data, '\0', tag.size) != NULL || !text_is_utf8(tag))
        return "must be UTF-8 text with no NUL";
    return NULL;
}

bool events_tag_is_reserved(struct span tag)
{
    const struct span prefix = span_of("mwpool/");

    return tag.size >= prefix.size && memcmp(tag.data, prefix.data, prefix.size) == 0;
}

static size_t find_glob(const struct client *client, struct span glob)
{
    size_t i = 0;

    while (i < client->glob_count && !span_is(glob, client->globs[i]))
        i++;
    return i;
}

bool events_subscribe(struct client *client, struct span glob)
{
    if (find_glob(client, glob) < client->glob_count)
        return true;
    if (client->glob_count == GLOBS_MAX)
        return false;
    if (client->glob_count == 0)
        TAILQ_INSERT_TAIL(&client->core->subscribers, client, subscriber_entry);
    client->globs = xreallocarray(client->globs, client->glob_count + 1, sizeof(char *));
    client->globs[client->glob_count++] = xmemdup(glob.data, glob.size);
    return true;
}

static void remove_glob(struct client *client, size_t index)
{
    free(client->globs[index]);
    client->globs[index] = client->globs[--client->glob_count];
    if (client->glob_count > 0)
        return;
    TAILQ_REMOVE(&client->core->subscribers, client, subscriber_entry);
    free(client->globs);
    client->globs = NULL;
}

void events_unsubscribe(struct client *client, struct span glob)
{
    size_t index = find_glob(client, glob);

    if (index < client->glob_count)
        remove_glob(client, index);
}

void events_unsubscribe_all(struct client *client)
{
    while (client->glob_count > 0)
        remove_glob(client, client->glob_count - 1);
}

void events_catch_up(struct client *client)
{
    uint64_t missed = client->missed;

    if (missed == 0 || client->gone || client->unsent_bytes >= UNSENT_MAX_BYTES)
        return;
    client->missed = 0;
    client->ops->missed(client, missed);
}

static bool wants(const struct client *client, const char *tag)
{
    for (size_t i = 0; i < client->glob_count; i++)
        if (text_glob(client->globs[i], tag))
            return true;
    return false;
}

static struct span pack_notification(struct buf *out, struct span tag, struct span data)
{
    pack_array(out, 3);
    pack_uint(out, MESSAGE_NOTIFICATION);
    pack_str(out, span_of("event"));
    pack_array(out, 2);
    pack_str(out, tag);
    buf_append(out, data.data, data.size);
    return buf_span(out);
}

void events_fire(struct core *core, struct span tag, struct span data)
{
    char text[TAG_MAX + 1];
    struct event event = {.tag = text, .data = data};
    struct buf notification = {0};
    struct client *client;

    core->events_fired++;
    text_copy(text, sizeof(text), tag);
    TAILQ_FOREACH (client, &core->subscribers, subscriber_entry) {
        if (!wants(client, text))
            continue;
        if (notification.size == 0)
            event.notification = pack_notification(&notification, tag, data);
        if (client->unsent_bytes >= UNSENT_MAX_BYTES || notification.failed) {
            client->missed++;
            core->events_missed++;
        } else {
            events_catch_up(client);
            client->ops->event(client, &event);
        }
    }
    buf_release(&notification);
}

static void pack_key_encoded(struct buf *out, const char *key, struct span value)
{
    pack_text(out, key);
    if (value.size > 0)
        buf_append(out, value.data, value.size);
    else
        pack_nil(out);
}

static void fire_and_release(struct core *core, const char *tag, struct buf *data)
{
    if (!data->failed)
        events_fire(core, span_of(tag), buf_span(data));
    buf_release(data);
}

void events_fire_progress(struct core *core, const struct request *request, struct span data)
{
    struct buf out = {0};

    pack_map(&out, 5);
    pack_key_text(&out, "request", request_id_text(request->id).text);
    pack_key_text(&out, "method", request->method->spec.name);
    pack_key_text(&out, "pool", request->pool->spec.name);
    pack_key_encoded(&out, "meta", request->meta);
    pack_key_encoded(&out, "data", data);
    fire_and_release(core, "mwpool/progress", &out);
}

void events_fire_worker(const struct worker *worker, const char *tag, const char *account)
{
    struct buf out = {0};

    pack_map(&out, account != NULL ? 5 : 4);
    pack_key_text(&out, "pool", worker->spec.pool);
    pack_key_uint(&out, "pid", (uint64_t)worker->spec.pid);
    pack_key_uint(&out, "index", worker->spec.index);
    pack_key_uint(&out, "generation", worker->spec.generation);
    if (account != NULL)
        pack_key_text(&out, "reason", account);
    fire_and_release(worker_core(worker), tag, &out);
}
