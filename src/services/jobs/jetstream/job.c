/* job.c: encode, decode and show a job's record. Runs in the bridge. */
#include "services/jobs/jetstream/job.h"

#include <stddef.h>
#include <stdlib.h>

#include "services/common/clock.h"
#include "services/common/util.h"
#include "services/common/values.h"
#include "services/jobs/jetstream/token.h"

#define FIELD(name)                                                                                \
    {                                                                                              \
#name, offsetof(struct job, name)                                                          \
    }

struct field {
    const char *name;
    size_t offset;
};

static const struct field values[] = {
    FIELD(id),       FIELD(method), FIELD(pool),  FIELD(params), FIELD(meta),
    FIELD(progress), FIELD(result), FIELD(error), FIELD(owner),
};

static const struct field numbers[] = {
    FIELD(submitted), FIELD(due),        FIELD(started),  FIELD(ended),    FIELD(entry),
    FIELD(retries),   FIELD(backoff_ms), FIELD(attempts), FIELD(failures), FIELD(losses),
    FIELD(round),     FIELD(ticket),     FIELD(doubted),
};

const char *job_state_name(enum job_state state)
{
    static const char *const names[JOB_STATE_COUNT] = {"queued", "running", "done", "failed",
                                                       "cancelled"};

    return names[state];
}

char *job_id_of(msgpack_object map)
{
    const msgpack_object id = mw_member(map, "id");

    if (id.type != MSGPACK_OBJECT_STR || id.via.str.size == 0 || id.via.str.size > JOB_ID_MAX)
        return NULL;
    return text_of(id);
}

static void encode_as(int version, const struct job *job, msgpack_sbuffer *out)
{
    const char *base = (const char *)job;
    msgpack_object_kv members[3 + COUNT_OF(values) + COUNT_OF(numbers)] = {
        {mw_text("version"), mw_int(version)},
        {mw_text("state"), mw_text(job_state_name(job->state))},
    };
    size_t count = 2;

    for (const struct field *each = values; each < values + COUNT_OF(values); each++)
        members[count++] = (msgpack_object_kv){mw_text(each->name),
                                               *(const msgpack_object *)(base + each->offset)};
    for (const struct field *each = numbers; each < numbers + COUNT_OF(numbers); each++)
        members[count++] = (msgpack_object_kv){mw_text(each->name),
                                               mw_int(*(const int64_t *)(base + each->offset))};
    if (job->kwargs.type != MSGPACK_OBJECT_NIL)
        members[count++] = (msgpack_object_kv){mw_text("kwargs"), job->kwargs};
    encode(out, mw_map(members, count));
}

void job_encode(const struct job *job, msgpack_sbuffer *out)
{
    encode_as(JOB_FORMAT_VERSION, job, out);
    if (job->kwargs.type != MSGPACK_OBJECT_NIL || mw_service_holds_typed(out->data, out->size)) {
        msgpack_sbuffer_clear(out);
        encode_as(JOB_TYPED_VERSION, job, out);
    }
}

bool job_decode(msgpack_object record, struct job *job)
{
    const int64_t version = integer_of(mw_member(record, "version"));
    char *base = (char *)job;

    job->kwargs = mw_member(record, "kwargs");
    for (const struct field *each = values; each < values + COUNT_OF(values); each++)
        *(msgpack_object *)(base + each->offset) = mw_member(record, each->name);
    for (const struct field *each = numbers; each < numbers + COUNT_OF(numbers); each++)
        *(int64_t *)(base + each->offset) = integer_of(mw_member(record, each->name));
    for (job->state = JOB_QUEUED; job->state < JOB_STATE_COUNT; job->state++)
        if (is_text(mw_member(record, "state"), job_state_name(job->state)))
            return (version == JOB_FORMAT_VERSION || version == JOB_TYPED_VERSION) &&
                   job->method.type == MSGPACK_OBJECT_STR && job->pool.type == MSGPACK_OBJECT_STR;
    return false;
}

static msgpack_object seconds(int64_t ms)
{
    return ms != 0 ? mw_double((double)ms / 1000) : mw_nil();
}

msgpack_object job_show(const struct job *job, bool brief, struct job_view *view)
{
    *view = (struct job_view){{
        {mw_text("id"), job->id},
        {mw_text("method"), job->method},
        {mw_text("state"), mw_text(job_state_name(job->state))},
        {mw_text("attempts"), mw_int(job->attempts)},
        {mw_text("submitted"), seconds(job->submitted)},
        {mw_text("due"), seconds(job->due)},
        {mw_text("started"), seconds(job->started)},
        {mw_text("ended"), seconds(job->ended)},
        {mw_text("progress"), job->progress},
        {mw_text("result"), job->result},
        {mw_text("error"), job->error},
    }};
    return mw_map(view->members, COUNT_OF(view->members) - (brief ? 3 : 0));
}

void job_end_with(struct job *job, enum mw_code code, const char *message, struct job_error *space)
{
    *space = (struct job_error){{
        {mw_text("code"), mw_text(mw_code_name(code))},
        {mw_text("message"), mw_text(message)},
        {mw_text("started"), mw_bool(job->attempts > 0)},
    }};
    job->state = code == MW_CANCELLED ? JOB_CANCELLED : JOB_FAILED;
    job->error = mw_map(space->members, COUNT_OF(space->members));
    job->result = mw_nil();
    job->due = 0;
    job->ended = wall_ms();
}

int64_t job_new_round(void)
{
    struct token token = token_create();

    token.text[15] = '\0';
    return strtoll(token.text, NULL, 16);
}
