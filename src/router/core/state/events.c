/* events.c: the event bus. Firing never waits: a subscriber with too much unsent misses events,
 * and is told how many, in their place in the order. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/large.h"
#include "base/text.h"
#include "router/core/state/state.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/traceback.h"
#include "wire/typed.h"

#define UNSENT_MAX_BYTES (8 * MIB)
#define EARLY_BYTES_MAX (4 * MIB)
#define ALWAYS_ROOM_BYTES (16 * KIB) /* for each subscriber, whatever the others hold */

enum {
    GLOBS_MAX = 256,
    SUBSCRIBERS_MAX = 1024, /* on one connection */
    /* Matching a pattern can take its length times the tag's, which these bound for one event. */
    PATTERN_BYTES_MAX = 2048,
    ALL_PATTERN_BYTES_MAX = 256 * 1024,
    GLOB_EFFORT = 10,
    DELIVERY_EFFORT = 50,
};

/* Whoever subscribed. A connection has one, unless it is a ZeroMQ proxy with many callers behind
 * it. */
struct subscriber {
    struct connection *connection;
    struct span envelope;
    char **globs;
    size_t glob_count;
    size_t pattern_bytes;
    bool typed;      /* as its latest event.subscribe said */
    uint64_t missed; /* events dropped that it has not been told of */
    TAILQ_ENTRY(subscriber) entry;
    TAILQ_ENTRY(subscriber) connection_entry;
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
    const struct span prefix = span_of(RESERVED_PREFIX);

    return tag.size >= prefix.size && memcmp(tag.data, prefix.data, prefix.size) == 0;
}

/* A name, or a prefix and a star, is no pattern: it is matched by one comparison. */
static size_t pattern_bytes_of(const char *glob)
{
    const char *rest = glob + strcspn(glob, "*?[\\");

    return rest[0] == '\0' || strcmp(rest, "*") == 0 ? 0 : strlen(glob);
}

static void count_patterns(struct subscriber *subscriber, ssize_t bytes)
{
    subscriber->pattern_bytes += (size_t)bytes;
    subscriber->connection->core->pattern_bytes += (size_t)bytes;
}

static struct subscriber *subscriber_find(const struct call *call)
{
    struct subscriber *subscriber;

    TAILQ_FOREACH (subscriber, &call->connection->subscribers, connection_entry)
        if (span_equal(subscriber->envelope, call->to.envelope))
            return subscriber;
    return NULL;
}

static struct subscriber *subscriber_create(struct connection *connection, struct span envelope)
{
    struct subscriber *subscriber = xcalloc(1, sizeof(*subscriber));

    subscriber->connection = connection;
    subscriber->envelope = (struct span){xmemdup(envelope.data, envelope.size), envelope.size};
    TAILQ_INSERT_TAIL(&connection->core->subscribers, subscriber, entry);
    TAILQ_INSERT_TAIL(&connection->subscribers, subscriber, connection_entry);
    connection->subscriber_count++;
    return subscriber;
}

static void subscriber_destroy(struct subscriber *subscriber)
{
    struct connection *connection = subscriber->connection;

    TAILQ_REMOVE(&connection->core->subscribers, subscriber, entry);
    TAILQ_REMOVE(&connection->subscribers, subscriber, connection_entry);
    connection->subscriber_count--;
    count_patterns(subscriber, -(ssize_t)subscriber->pattern_bytes);
    for (size_t i = 0; i < subscriber->glob_count; i++)
        free(subscriber->globs[i]);
    free(subscriber->globs);
    free((char *)subscriber->envelope.data);
    free(subscriber);
}

static char **find_glob(const struct subscriber *subscriber, struct span glob)
{
    for (size_t i = 0; i < subscriber->glob_count; i++)
        if (span_is(glob, subscriber->globs[i]))
            return &subscriber->globs[i];
    return NULL;
}

static const char *check_room(const struct connection *connection,
                              const struct subscriber *subscriber, size_t pattern_bytes)
{
    if (subscriber == NULL ? connection->subscriber_count == SUBSCRIBERS_MAX
                           : subscriber->glob_count == GLOBS_MAX)
        return "this connection has too many subscriptions";
    if (subscriber != NULL && subscriber->pattern_bytes + pattern_bytes > PATTERN_BYTES_MAX)
        return "a subscriber may have 2K of globs that are more than a prefix and a star";
    if (connection->core->pattern_bytes + pattern_bytes > ALL_PATTERN_BYTES_MAX)
        return "the server has 256K of globs that are more than a prefix and a star";
    return NULL;
}

const char *events_subscribe(const struct call *call, struct span glob)
{
    struct subscriber *subscriber = subscriber_find(call);

    if (subscriber != NULL && find_glob(subscriber, glob) != NULL) {
        subscriber->typed = call->to.typed;
        return NULL;
    }
    char *text = xmemdup(glob.data, glob.size);
    const char *problem = check_room(call->connection, subscriber, pattern_bytes_of(text));
    if (problem != NULL) {
        free(text);
        return problem;
    }
    if (subscriber == NULL)
        subscriber = subscriber_create(call->connection, call->to.envelope);
    subscriber->typed = call->to.typed;
    subscriber->globs =
        xreallocarray(subscriber->globs, subscriber->glob_count + 1, sizeof(char *));
    subscriber->globs[subscriber->glob_count++] = text;
    count_patterns(subscriber, (ssize_t)pattern_bytes_of(text));
    return NULL;
}

void events_unsubscribe(const struct call *call, struct span glob)
{
    struct subscriber *subscriber = subscriber_find(call);
    char **found = subscriber != NULL ? find_glob(subscriber, glob) : NULL;

    if (found == NULL)
        return;
    count_patterns(subscriber, -(ssize_t)pattern_bytes_of(*found));
    free(*found);
    *found = subscriber->globs[--subscriber->glob_count];
    if (subscriber->glob_count == 0)
        subscriber_destroy(subscriber);
}

void events_unsubscribe_all(struct connection *connection)
{
    struct subscriber *next;

    for (struct subscriber *each = TAILQ_FIRST(&connection->subscribers); each != NULL;
         each = next) {
        next = TAILQ_NEXT(each, connection_entry);
        subscriber_destroy(each);
    }
}

static void tell_missed(struct subscriber *subscriber)
{
    subscriber->connection->ops->missed(subscriber->connection, subscriber->envelope,
                                        subscriber->missed);
    subscriber->missed = 0;
}

/* How much a subscriber may have unsent. All events together may take an eighth of router_memory
 * beside the largest, and each subscriber a quarter of what is left of that. So those who are
 * behind stop gathering while there is still room for those who keep up, and nobody is closed. */
static size_t allowance(const struct core *core)
{
    const size_t budget = core->settings.router_memory / 8, shared = blocks_size();
    const size_t used = core->copied_bytes + shared - MIN(shared, core->settings.max_message);

    return budget == 0 ? UNSENT_MAX_BYTES : MIN((budget - MIN(used, budget)) / 4, UNSENT_MAX_BYTES);
}

static bool has_room(const struct connection *connection, size_t allowed, size_t size)
{
    return connection->unsent_bytes < allowed ||
           connection->unsent_bytes + size <= ALWAYS_ROOM_BYTES;
}

static void tell_gaps(struct connection *connection)
{
    struct subscriber *subscriber;

    connection->has_missed = false;
    TAILQ_FOREACH (subscriber, &connection->subscribers, connection_entry)
        if (subscriber->missed > 0)
            tell_missed(subscriber);
}

void events_catch_up(struct connection *connection)
{
    if (connection->has_missed && has_room(connection, allowance(connection->core), 0))
        tell_gaps(connection);
}

static bool matches(const struct subscriber *subscriber, const char *tag)
{
    for (size_t i = 0; i < subscriber->glob_count; i++)
        if (text_glob(subscriber->globs[i], tag))
            return true;
    return false;
}

/* An event as one kind of subscriber reads it, made when the first of them wants it. */
struct edition {
    struct event event; /* its notification stays empty if it cannot be made */
    struct buf few_bytes;
    int memfd;
};

static void make_edition(struct core *core, struct edition *edition, struct span tag,
                         struct span data)
{
    struct buf *out = &edition->few_bytes;

    edition->memfd = -1;
    edition->event = (struct event){.serial = ++core->last_event, .memfd = &edition->memfd};
    if (data.size == 0)
        return;
    pack_array(out, 3);
    pack_uint(out, MESSAGE_NOTIFICATION);
    pack_str(out, span_of("event"));
    pack_array(out, 2);
    pack_str(out, tag);
    large_reserve(out, data.size);
    buf_append(out, data.data, data.size);
    core->effort += out->size;
    if (out->failed)
        return;
    edition->event.notification = buf_span(out);
    if (out->size >= BLOCK_WORTH_BYTES)
        edition->event.block = block_create(out);
}

static void release_edition(struct edition *edition)
{
    if (edition->event.serial == 0)
        return;
    buf_release(&edition->few_bytes);
    block_release(&edition->event.block);
    fd_close(&edition->memfd);
}

/* One event, while it is handed out. */
struct firing {
    const char *tag;
    size_t tag_size;
    struct span data;
    bool holds_typed;
    struct buf space;
    struct span without_traceback; /* `data` itself, unless it has one; none has typed values too */
    struct edition as_fired, plain, shortened;
};

static bool wants(const struct subscriber *subscriber, const struct firing *firing)
{
    const struct access *access = subscriber->connection->event_access;

    subscriber->connection->core->effort +=
        subscriber->glob_count * GLOB_EFFORT + subscriber->pattern_bytes * firing->tag_size;
    return matches(subscriber, firing->tag) &&
           access_admits_event(access, firing->tag, firing->data);
}

static const struct event *edition_for(const struct subscriber *subscriber, struct firing *firing)
{
    struct core *core = subscriber->connection->core;
    struct edition *edition = &firing->as_fired;
    struct span data = firing->data;
    struct buf plain = {0};

    if (subscriber->connection->event_access->hides_tracebacks &&
        firing->without_traceback.data != data.data) {
        edition = &firing->shortened;
        data = firing->without_traceback;
    } else if (firing->holds_typed && !subscriber->typed) {
        edition = &firing->plain;
    }
    if (edition->event.serial != 0)
        return &edition->event;
    if (edition == &firing->plain) {
        (void)connection_spell_plainly(core, &plain, data, AROUND_EVENT_DATA);
        data = buf_span(&plain);
    }
    make_edition(core, edition, (struct span){firing->tag, firing->tag_size}, data);
    buf_release(&plain);
    return &edition->event;
}

/* `event` is NULL if there is no room for it. */
static void deliver(struct subscriber *subscriber, const struct event *event)
{
    struct connection *connection = subscriber->connection;

    connection->core->effort += DELIVERY_EFFORT;
    if (event == NULL || event->notification.size == 0) {
        subscriber->missed++;
        connection->has_missed = true;
        connection->core->events_missed++;
        events_catch_up(connection);
        return;
    }
    if (connection->has_missed)
        tell_gaps(connection);
    connection_count_event(connection, event);
    connection->ops->event(connection, subscriber->envelope, event);
    connection_set_unsent(connection, connection->unsent_bytes); /* it may have gone at once */
}

/* To every subscriber, or with `only` to that connection's. */
static void hand_out(struct core *core, const struct connection *only, struct span tag,
                     struct span data)
{
    struct subscriber *subscriber;
    const size_t allowed = allowance(core);
    char text[TAG_MAX + 1];
    struct firing firing = {text, tag.size, data, typed_is_in(data)};

    text_copy(text, sizeof(text), tag);
    firing.without_traceback = traceback_leave_out_of_event(&firing.space, text, data);
    TAILQ_FOREACH (subscriber, &core->subscribers, entry) {
        if ((only != NULL && subscriber->connection != only) || !wants(subscriber, &firing))
            continue;
        const bool fits = has_room(subscriber->connection, allowed, data.size);
        deliver(subscriber, fits ? edition_for(subscriber, &firing) : NULL);
    }
    release_edition(&firing.as_fired);
    release_edition(&firing.plain);
    release_edition(&firing.shortened);
    buf_release(&firing.space);
}

static void keep_early(struct early_events *early, struct span tag, struct span data)
{
    /* After the first that does not fit, none may: the gap is told last. */
    if (early->dropped == 0 && early->held.size + tag.size + data.size <= EARLY_BYTES_MAX) {
        pack_str(&early->held, tag);
        buf_append(&early->held, data.data, data.size);
        if (!early->held.failed)
            return;
    }
    early->dropped++;
}

void events_fire(struct core *core, struct span tag, struct span data)
{
    core->events_fired++;
    if (!core->early_events.have_ended)
        keep_early(&core->early_events, tag, data);
    if (!TAILQ_EMPTY(&core->subscribers))
        hand_out(core, NULL, tag, data);
}

void events_end_early(struct core *core, struct connection *store)
{
    struct early_events *early = &core->early_events;
    struct subscriber *subscriber = store != NULL ? TAILQ_FIRST(&store->subscribers) : NULL;
    struct span rest = buf_span(&early->held), tag, data;

    while (subscriber != NULL && read_str(&rest, &tag) && read_value(&rest, &data))
        hand_out(core, store, tag, data);
    if (subscriber != NULL && early->dropped > 0) {
        subscriber->missed += early->dropped;
        tell_gaps(store);
    }
    buf_release(&early->held);
    *early = (struct early_events){.have_ended = true};
}

void events_end_denied(struct core *core, const struct access *access)
{
    struct edition last = {0};
    struct subscriber *next;

    if (access_admits(access, span_of("event.subscribe"), AUDIENCE_LISTED))
        return;
    make_edition(core, &last, span_of("mwpool/unsubscribed"), span_of("\xc0")); /* nil */
    for (struct subscriber *each = TAILQ_FIRST(&core->subscribers); each != NULL; each = next) {
        next = TAILQ_NEXT(each, entry);
        if (each->connection->access != access)
            continue;
        deliver(each, &last.event);
        subscriber_destroy(each);
    }
    release_edition(&last);
}

static void fire_and_release(struct core *core, const char *tag, struct buf *data)
{
    if (data->data != NULL && !data->failed)
        events_fire(core, span_of(tag), buf_span(data));
    buf_release(data);
}

void events_fire_progress(struct core *core, const struct request *request, struct span data)
{
    struct buf out = {0};

    pack_map(&out, request->class == CLASS_JOB ? 6 : 5);
    if (request->class == CLASS_JOB) {
        pack_text(&out, "job");
        pack_str(&out, as_job(request)->id);
    }
    pack_key_text(&out, "request", request_id_text(request->id).text);
    pack_key_text(&out, "method", request->method->spec.name);
    pack_key_text(&out, "pool", request->pool->spec.name);
    pack_key_encoded(&out, "meta", request->meta);
    pack_key_encoded(&out, "data", data);
    fire_and_release(core, request->class == CLASS_JOB ? "mwpool/job/progress" : "mwpool/progress",
                     &out);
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
