/* attempts.c: send a job as a background call, and follow it until its answer. The router gives
 * that only once the handler has let go or died, so attempts at one job never overlap. */
#include "attempts.h"

#include <mwpool/service.h>

#include "batch.h"
#include "clock.h"
#include "db.h"
#include "feeder.h"
#include "outcomes.h"
#include "services/common/answers.h"
#include "services/common/util.h"

#define QUICK_US 20000 /* a sync may fall between the call and the reading of its answer */
#define PROGRESS_MAX (64 * KIB)

static struct attempt *in_flight; /* a table */
static size_t awaited_count;
static int64_t last_sent_us;

struct attempt *attempt_create(int64_t seq, const char *id, struct method *method)
{
    size_t size = strlen(id) + 1;
    struct attempt *attempt = zeroed(sizeof(*attempt) + size);

    attempt->seq = seq;
    attempt->method = method;
    memcpy(attempt->id, id, size);
    return attempt;
}

static void return_slot(struct attempt *attempt)
{
    if (attempt->lane != NULL)
        catalog_return_slot(attempt->method, attempt->lane);
    attempt->lane = NULL;
}

void attempt_destroy(struct attempt *attempt)
{
    return_slot(attempt);
    msgpack_sbuffer_destroy(&attempt->progress);
    mw_answer_free(attempt->answer);
    free(attempt);
}

static void end(struct attempt *attempt)
{
    return_slot(attempt);
    outcomes_add(attempt);
    batch_soon();
}

static void on_answer(void *context, const struct mw_answer *answer)
{
    struct attempt *attempt = context;
    const bool is_lost = says_all_is_lost(answer);

    HASH_DELETE(hh, in_flight, attempt);
    awaited_count -= attempt->awaited;
    attempt->method->quick = mw_answer_started(answer) && steady_us() - attempt->sent_us < QUICK_US;
    if (is_lost)
        feeder_stop();
    attempt->answer = is_lost ? NULL : mw_answer_copy(answer);
    end(attempt);
}

static enum mw_code start_call(struct attempt *attempt)
{
    sqlite3_stmt *inputs =
        DB_QUERY("SELECT meta, params FROM inputs WHERE seq = ?", mw_int(attempt->seq));

    if (!db_next(inputs))
        return MW_UNAVAILABLE;

    const msgpack_object_bin arguments = db_bytes(inputs, 1);
    const size_t params_size = mw_service_value_size(arguments.ptr, arguments.size);
    const size_t kwargs_size = arguments.size - params_size;
    const struct mw_service_job job = {
        .id = attempt->id,
        .method = attempt->method->name,
        .meta = db_encoded(inputs, 0),
        .params = mw_encoded(arguments.ptr, params_size),
        .kwargs = kwargs_size > 0 ? mw_encoded(arguments.ptr + params_size, kwargs_size) : mw_nil(),
        .earlier_attempts = (uint32_t)attempt->number - 1,
    };
    return mw_service_start_job(&job, on_answer, attempt, &attempt->call);
}

void attempt_send(struct attempt *attempt)
{
    attempt->refusal = start_call(attempt);
    if (attempt->refusal != MW_OK) {
        end(attempt);
        return;
    }
    attempt->sent_us = last_sent_us = steady_us();
    attempt->awaited = attempt->method->quick;
    awaited_count += attempt->awaited;
    HASH_ADD_STR(in_flight, id, attempt);
}

struct attempt *attempt_find(const char *id)
{
    struct attempt *attempt;

    HASH_FIND_STR(in_flight, id, attempt);
    return attempt;
}

void attempt_cancel(const struct attempt *attempt)
{
    mw_call_cancel(attempt->call);
}

void attempts_note_progress(void *context UNUSED, const struct mw_event *event)
{
    const msgpack_object *report = mw_event_data(event);
    struct attempt *attempt = NULL;
    size_t size = 0;

    mw_event_data_bytes(event, &size);
    if (report == NULL || size > PROGRESS_MAX)
        return;

    msgpack_object id = mw_member(*report, "job");
    msgpack_object data = mw_member(*report, "data");
    if (id.type == MSGPACK_OBJECT_STR)
        HASH_FIND(hh, in_flight, id.via.str.ptr, id.via.str.size, attempt);
    if (attempt != NULL && data.type != MSGPACK_OBJECT_NIL) {
        msgpack_sbuffer_clear(&attempt->progress);
        encode(&attempt->progress, data);
    }
}

bool attempts_end_shortly(void)
{
    return awaited_count > 0 && steady_us() - last_sent_us < QUICK_US;
}

bool attempts_are_over(void)
{
    return in_flight == NULL;
}
