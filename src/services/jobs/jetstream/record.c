/* record.c: encode and decode what is stored in JetStream, which servers of different releases
 * share. Runs in the bridge. */
#include "services/jobs/jetstream/record.h"

#include <stdlib.h>

#include "base/text.h"
#include "services/jobs/jetstream/room.h"
#include "services/nats/unique.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/typed.h"

enum member_type {
    MEMBER_NAME,   /* char[NAME_MAX_BYTES + 1] */
    MEMBER_STRING, /* struct span, of its text */
    MEMBER_VALUE,  /* struct span, encoded */
    MEMBER_NUMBER, /* int64_t */
};

enum {
    NAME_MAX_BYTES = MIN((int)JOB_ID_MAX, (int)METHOD_NAME_MAX),
    AROUND_ID_BYTES = 40,
};

#define AT(member) offsetof(struct record, member)

/* A server that does not know a member drops it, so one that a job cannot do without needs a new
 * version. */
static const struct member {
    const char *key;
    enum member_type type;
    size_t offset;
    bool is_optional; /* it is left out if it is 0 or empty */
} members[] = {
    {"id", MEMBER_NAME, AT(job.id)},
    {"method", MEMBER_NAME, AT(job.method)},
    {"params", MEMBER_VALUE, AT(job.params)},
    {"kwargs", MEMBER_VALUE, AT(job.kwargs), true},
    {"meta", MEMBER_VALUE, AT(job.meta)},
    {"retries", MEMBER_NUMBER, AT(job.retries)},
    {"backoff_ms", MEMBER_NUMBER, AT(job.backoff_ms)},
    {"submitted", MEMBER_NUMBER, AT(job.submitted)},
    {"due", MEMBER_NUMBER, AT(job.due)},
    {"started", MEMBER_NUMBER, AT(job.started)},
    {"ended", MEMBER_NUMBER, AT(job.ended)},
    {"attempts", MEMBER_NUMBER, AT(job.attempts)},
    {"progress", MEMBER_VALUE, AT(job.progress)},
    {"result", MEMBER_VALUE, AT(job.result)},
    {"error", MEMBER_VALUE, AT(job.error)},
    {"failures", MEMBER_NUMBER, AT(job.failures)},
    {"losses", MEMBER_NUMBER, AT(job.lost_workers)},
    {"lost_servers", MEMBER_NUMBER, AT(job.lost_servers), true},
    {"pool", MEMBER_STRING, AT(pool)},
    {"entry", MEMBER_NUMBER, AT(index_place)},
    {"round", MEMBER_NUMBER, AT(round)},
    {"ticket", MEMBER_NUMBER, AT(queue_place)},
    {"owner", MEMBER_STRING, AT(owner)},
    {"lingers", MEMBER_NUMBER, AT(lingers), true},
    {"doubted", MEMBER_NUMBER, AT(doubted)},
    {"repeatable", MEMBER_NUMBER, AT(repeatable), true},
    {"asked", MEMBER_NUMBER, AT(asked), true},
};

int64_t record_new_round(void)
{
    struct unique unique = unique_create();

    unique.text[15] = '\0';
    return strtoll(unique.text, NULL, 16);
}

static bool is_stored(const struct member *member, const struct record *record)
{
    const void *place = (const char *)record + member->offset;

    if (!member->is_optional)
        return true;
    return member->type == MEMBER_NUMBER ? *(const int64_t *)place != 0
                                         : ((const struct span *)place)->size > 0;
}

static void pack_member(struct buf *out, const struct member *member, const void *place)
{
    const struct span *span = place;

    pack_text(out, member->key);
    if (member->type == MEMBER_NAME)
        pack_text(out, place);
    else if (member->type == MEMBER_NUMBER)
        pack_int(out, *(const int64_t *)place);
    else if (span->size == 0)
        pack_nil(out);
    else if (member->type == MEMBER_STRING)
        pack_str(out, *span);
    else
        buf_append(out, span->data, span->size);
}

void record_encode(const struct record *record, struct buf *out)
{
    const struct job *job = &record->job;
    const bool is_typed = job->kwargs.size > 0 || typed_is_in(job->params) ||
                          typed_is_in(job->progress) || typed_is_in(job->result) ||
                          typed_is_in(job->error);
    size_t count = 2;

    for (size_t i = 0; i < COUNT_OF(members); i++)
        count += is_stored(&members[i], record);
    pack_map(out, count);
    pack_key_uint(out, "version", is_typed ? TYPED_VERSION : FORMAT_VERSION);
    pack_key_text(out, "state", job_state_name(job->state));
    for (size_t i = 0; i < COUNT_OF(members); i++)
        if (is_stored(&members[i], record))
            pack_member(out, &members[i], (const char *)record + members[i].offset);
    if (out->failed)
        abort(); /* a bridge loses nothing by being replaced, and must not store half a record */
}

/* A value of the wrong type leaves its place as it is. */
static void read_as(enum member_type type, struct span value, void *place)
{
    struct span text;
    uint64_t number;

    if (type == MEMBER_NUMBER && read_uint(&value, &number) && number <= INT64_MAX)
        *(int64_t *)place = (int64_t)number;
    else if (type == MEMBER_VALUE && !read_nil(&value))
        *(struct span *)place = value;
    else if (type == MEMBER_STRING)
        (void)read_str(&value, place);
    else if (type == MEMBER_NAME && read_str(&value, &text) && text.size <= NAME_MAX_BYTES &&
             memchr(text.data, '\0', text.size) == NULL)
        text_copy(place, NAME_MAX_BYTES + 1, text);
}

bool record_decode(struct span bytes, struct record *record)
{
    const uint64_t version = member_uint(bytes, "version");
    struct span key, value;
    uint32_t count = 0;

    record->job.state = job_state_named(member_text(bytes, "state"));
    for ((void)read_map(&bytes, &count); count > 0; count--) {
        if (!read_str(&bytes, &key) || !read_value(&bytes, &value))
            return false;
        for (size_t i = 0; i < COUNT_OF(members); i++)
            if (span_is(key, members[i].key))
                read_as(members[i].type, value, (char *)record + members[i].offset);
    }
    return (version == FORMAT_VERSION || version == TYPED_VERSION) &&
           record->job.state != JOB_STATE_COUNT && record->job.id[0] != '\0' &&
           record->job.method[0] != '\0' && record->pool.size > 0;
}

size_t record_size(const struct record *record)
{
    struct buf encoded = {0};

    record_encode(record, &encoded);

    const size_t size = encoded.size;
    buf_release(&encoded);
    return size;
}

bool record_fits(const struct record *record, size_t spare)
{
    const size_t size = record_size(record) + spare;

    return link_fits(size) && size <= room_record_max();
}

size_t entry_size(const char *id)
{
    return strlen(id) + AROUND_ID_BYTES;
}

void entry_encode(struct buf *out, const char *id, const char *key, int64_t number)
{
    pack_map(out, 3);
    pack_key_uint(out, "version", FORMAT_VERSION);
    pack_key_text(out, "id", id);
    pack_key_uint(out, key, (uint64_t)number);
    if (out->failed)
        abort();
}

uint64_t entry_decode(struct span bytes, char id[JOB_ID_MAX + 1], const char *key, int64_t *number)
{
    id[0] = '\0';
    *number = 0;
    read_as(MEMBER_NAME, member_value(bytes, "id"), id);
    read_as(MEMBER_NUMBER, member_value(bytes, key), number);
    return member_uint(bytes, "version");
}
