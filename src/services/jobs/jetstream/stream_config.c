/* stream_config.c: read a stream's settings, and mend those that would lose jobs. It is pure. */
#include "services/jobs/jetstream/stream_config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "services/jobs/engine/values.h"

/* A limit that has been lifted is noted in the stream's description, for all servers to keep. */
#define NOTE_START "[mwpool takes new jobs within"
#define NOTE_MESSAGES " max_msgs="
#define NOTE_BYTES " max_bytes="

struct mending {
    msgpack_object config;
    msgpack_zone *zone;
    struct buf *changes;
};

static bool is_text(msgpack_object config, const char *key, const char *text)
{
    return span_is(string_of(mw_member(config, key)), text);
}

static bool is_true(msgpack_object config, const char *key)
{
    return msgpack_object_equal(mw_member(config, key), mw_bool(true));
}

/* The offset of the note; the description's size if it has none. */
static size_t find_note(struct span description)
{
    const char *note = memmem(description.data, description.size, NOTE_START, strlen(NOTE_START));

    return note != NULL ? (size_t)(note - description.data) : description.size;
}

static int64_t noted_limit(msgpack_object config, const char *label)
{
    const struct span description = string_of(mw_member(config, "description"));
    const struct span rest = span_after(description, find_note(description));
    char *note = xmemdup(rest.data, rest.size);
    const char *found = strstr(note, label);
    const int64_t limit = found != NULL ? strtoll(found + strlen(label), NULL, 10) : 0;

    free(note);
    return MAX(limit, 0);
}

static const char *find_defect(msgpack_object config)
{
    if (is_true(config, "sealed"))
        return "is sealed";
    if (is_text(config, "retention", "interest"))
        return "has the retention \"interest\", which drops what no consumer is waiting for";
    if (mw_member(config, "subject_transform").type != MSGPACK_OBJECT_NIL)
        return "has a subject_transform, which would put jobs where no server looks";
    return NULL;
}

static const char *find_weakness(enum stream_role role, msgpack_object config)
{
    if (is_text(config, "storage", "memory"))
        return "is kept in memory, so jobs are lost when all of its nodes stop";
    if (is_text(config, "persist_mode", "async"))
        return "has the persist_mode \"async\", so jobs are lost if its node crashes";
    if (role == STREAM_QUEUE && is_text(config, "retention", "limits"))
        return "is no work queue, so ended jobs stay in it";
    if (role != STREAM_QUEUE && is_true(config, "deny_delete") && is_true(config, "deny_purge"))
        return "has deny_delete and deny_purge, so ended jobs stay in it";
    return NULL;
}

struct stream_config stream_config_read(enum stream_role role, msgpack_object config)
{
    const int64_t messages = count_of(mw_member(config, "max_msgs"));
    const int64_t bytes = count_of(mw_member(config, "max_bytes"));

    return (struct stream_config){
        .limit = {messages > 0 ? messages : noted_limit(config, NOTE_MESSAGES),
                  bytes > 0 ? bytes : noted_limit(config, NOTE_BYTES)},
        .enforced = {messages, bytes},
        .message_max = count_of(mw_member(config, "max_msg_size")),
        .replicas = MAX(count_of(mw_member(config, "num_replicas")), 1),
        .is_in_memory = is_text(config, "storage", "memory"),
        .denies_delete = is_true(config, "deny_delete"),
        .defect = find_defect(config),
        .weakness = find_weakness(role, config),
    };
}

/* An update replaces all settings, so those that we do not know are passed on as they are. */
static void set(struct mending *mending, const char *key, msgpack_object value)
{
    const msgpack_object_map before = mending->config.via.map;
    msgpack_object_kv *members =
        xcheck(msgpack_zone_malloc(mending->zone, (before.size + 1) * sizeof(*members)));
    size_t count = 0;

    for (uint32_t i = 0; i < before.size; i++)
        if (!span_is(string_of(before.ptr[i].key), key))
            members[count++] = before.ptr[i];
    members[count++] = (msgpack_object_kv){mw_text(key), value};
    mending->config = mw_map(members, count);
}

static void change(struct mending *mending, const char *key, msgpack_object value, const char *why)
{
    set(mending, key, value);
    buf_printf(mending->changes, "%s%s", mending->changes->size > 0 ? "; " : "", why);
}

msgpack_object stream_config_mend(enum stream_role role, msgpack_object config, msgpack_zone *zone,
                                  struct buf *changes)
{
    struct mending mending = {config, zone, changes};
    const int64_t per_subject = count_of(mw_member(config, "max_msgs_per_subject"));

    if (is_true(config, "sealed"))
        return config;
    if (count_of(mw_member(config, "max_age")) > 0)
        change(&mending, "max_age", mw_int(0), "no max_age, which would drop waiting jobs");
    if (is_text(config, "discard", "old"))
        change(&mending, "discard", mw_text("new"),
               "discard is \"new\", or a limit would drop accepted jobs");
    if (role == STREAM_BUCKET && per_subject != 1)
        change(&mending, "max_msgs_per_subject", mw_int(1),
               "max_msgs_per_subject is 1, or a removed job would come back as it was earlier");
    if (role != STREAM_BUCKET && per_subject > 0)
        change(&mending, "max_msgs_per_subject", mw_int(-1),
               "no max_msgs_per_subject, which would drop accepted jobs");
    if (is_true(config, "discard_new_per_subject"))
        change(&mending, "discard_new_per_subject", mw_bool(false),
               "no discard_new_per_subject, under which no job could change");
    if (is_true(config, "no_ack"))
        change(&mending, "no_ack", mw_bool(false),
               "no no_ack, which hides whether a job is stored");
    return mending.config;
}

/* To none, and not to a greater one: JetStream drops a stream's oldest messages to meet a lower
 * limit, as a slower server's might be. */
msgpack_object stream_config_lift(enum stream_role role, msgpack_object config, msgpack_zone *zone,
                                  struct buf *changes)
{
    struct mending mending = {config, zone, changes};
    const struct amount limit = stream_config_read(role, config).limit;
    const struct span before = string_of(mw_member(config, "description"));
    char *text =
        xasprintf("%.*s" NOTE_START NOTE_MESSAGES "%" PRId64 NOTE_BYTES "%" PRId64 "]",
                  (int)find_note(before), before.data, limit.messages > 0 ? limit.messages : -1,
                  limit.bytes > 0 ? limit.bytes : -1);

    if (!msgpack_zone_push_finalizer(zone, free, text))
        abort();
    set(&mending, "description", mw_text(text));
    set(&mending, "max_msgs", mw_int(-1));
    change(&mending, "max_bytes", mw_int(-1),
           "accepted jobs need more room, so its limits have moved to its description, where they "
           "hold only for new jobs");
    return mending.config;
}
