/* job.c: show and compare jobs. */
#include "services/jobs/engine/job.h"

#include <strings.h>

#include "wire/pack.h"

/* Comparing larger maps in any order would be slow. */
#define UNORDERED_MAX 512

const char *job_state_name(enum job_state state)
{
    static const char *const names[JOB_STATE_COUNT] = {"queued", "running", "done", "failed",
                                                       "cancelled"};

    return (unsigned)state < JOB_STATE_COUNT ? names[state] : "unknown";
}

enum job_state job_state_named(struct span name)
{
    enum job_state state = JOB_QUEUED;

    while (state < JOB_STATE_COUNT &&
           (name.size != strlen(job_state_name(state)) ||
            strncasecmp(name.data, job_state_name(state), name.size) != 0))
        state++;
    return state;
}

void job_pack_time(struct buf *out, const char *key, int64_t time_ms)
{
    if (time_ms != 0)
        pack_key_double(out, key, (double)time_ms / SECOND_MS);
    else
        pack_key_text(out, key, NULL);
}

void job_pack(struct buf *out, const struct job *job, bool brief)
{
    pack_map(out, brief ? 8 : 11);
    pack_key_text(out, "id", job->id);
    pack_key_text(out, "method", job->method);
    pack_key_text(out, "state", job_state_name(job->state));
    pack_key_uint(out, "attempts", (uint64_t)job->attempts);
    job_pack_time(out, "submitted", job->submitted);
    job_pack_time(out, "due", job->due);
    job_pack_time(out, "started", job->started);
    job_pack_time(out, "ended", job->ended);
    if (brief)
        return;
    pack_key_encoded(out, "progress", job->progress);
    pack_key_encoded(out, "result", job->result);
    pack_key_encoded(out, "error", job->error);
}

static bool values_are_same(msgpack_object a, msgpack_object b);

/* Some languages' maps have no order of their own. */
static bool members_are_same(msgpack_object_map a, msgpack_object_map b)
{
    for (uint32_t i = 0; i < a.size; i++) {
        uint32_t place = i;

        for (uint32_t tried = 1; !msgpack_object_equal(a.ptr[i].key, b.ptr[place].key); tried++) {
            if (tried == b.size || b.size > UNORDERED_MAX)
                return false;
            place = (place + 1) % b.size;
        }
        if (!values_are_same(a.ptr[i].val, b.ptr[place].val))
            return false;
    }
    return true;
}

static bool values_are_same(msgpack_object a, msgpack_object b)
{
    if (a.type != b.type)
        return false;
    if (a.type == MSGPACK_OBJECT_MAP)
        return a.via.map.size == b.via.map.size && members_are_same(a.via.map, b.via.map);
    if (a.type == MSGPACK_OBJECT_FLOAT32 || a.type == MSGPACK_OBJECT_FLOAT64)
        return a.via.u64 == b.via.u64; /* NaN too is the same as itself */
    if (a.type != MSGPACK_OBJECT_ARRAY)
        return msgpack_object_equal(a, b);
    for (uint32_t i = 0; i < MIN(a.via.array.size, b.via.array.size); i++)
        if (!values_are_same(a.via.array.ptr[i], b.via.array.ptr[i]))
            return false;
    return a.via.array.size == b.via.array.size;
}

static bool encodings_are_same(struct span a, struct span b)
{
    msgpack_unpacked first = {0}, second = {0};
    const bool same =
        span_equal(a, b) ||
        (msgpack_unpack_next(&first, a.data, a.size, NULL) == MSGPACK_UNPACK_SUCCESS &&
         msgpack_unpack_next(&second, b.data, b.size, NULL) == MSGPACK_UNPACK_SUCCESS &&
         values_are_same(first.data, second.data));

    msgpack_unpacked_destroy(&first);
    msgpack_unpacked_destroy(&second);
    return same;
}

bool job_is_same_call(const struct job *a, const struct job *b)
{
    return strcmp(a->method, b->method) == 0 && encodings_are_same(a->params, b->params) &&
           encodings_are_same(a->kwargs, b->kwargs);
}
