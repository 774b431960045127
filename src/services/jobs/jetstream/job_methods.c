/* job_methods.c: job.submit, job.cancel and job.retry, and the table of job methods. A job's entry
 * is stored, then its record, then its ticket, and all before the answer. Runs in the bridge. */
#include "services/jobs/jetstream/job_methods.h"

#include <stdlib.h>

#include "services/common/clock.h"
#include "services/common/util.h"
#include "services/common/values.h"
#include "services/jobs/jetstream/errand.h"
#include "services/jobs/jetstream/index.h"
#include "services/jobs/jetstream/job_list.h"
#include "services/jobs/jetstream/job_reads.h"
#include "services/jobs/jetstream/ledger.h"
#include "services/jobs/jetstream/streams.h"
#include "services/jobs/jetstream/tickets.h"
#include "services/jobs/jetstream/token.h"
#include "services/nats/settings.h"

#define YEAR_MS INT64_C(31536000000)

enum {
    RETRIES_MAX = 1000000,
    BACKOFF_DEFAULT_MS = 1000,
    ROOM_FOR_OUTCOME = 1024, /* so that the record can always say that it has grown too large */
};

struct order {
    struct errand errand;
    struct job job; /* a submit's; a retry has only its round here */
    bool has_changed;
    struct job_error error;
    msgpack_sbuffer result; /* while the ticket is on its way */
};

static void on_issued(void *context, const struct response *response)
{
    struct order *order = context;
    msgpack_sbuffer encoded = order->result;
    msgpack_object result = mw_nil();

    streams_observe(response);
    if (response->trouble == NULL &&
        msgpack_unpack(encoded.data, encoded.size, NULL, order->errand.zone, &result) > 0)
        errand_return(&order->errand, result);
    else
        errand_fail(&order->errand, MW_UNAVAILABLE, true,
                    "job \"%s\" is stored but may not be in the queue, so call job.retry: %s",
                    order->errand.id, response->trouble ? response->trouble : "out of memory");
    msgpack_sbuffer_destroy(&encoded);
}

/* Whoever queued it may have died before issuing its ticket, so each who finds it queued does. */
static void return_once_issued(struct order *order, const struct job *job, msgpack_object result)
{
    if (job->state != JOB_QUEUED) {
        errand_return(&order->errand, result);
        return;
    }
    encode(&order->result, result);
    tickets_issue(job, on_issued, order);
}

static bool decide_submit(void *context, struct job *job)
{
    const struct order *order = context;

    if (job->revision != 0)
        return false;
    *job = order->job;
    return true;
}

static void on_submitted(void *context, const struct job *job, const char *trouble)
{
    struct order *order = context;

    if (!errand_found(&order->errand, job, trouble, true))
        return;
    if (job->entry != order->job.entry)
        index_remove(order->job.entry);
    if (values_are_same(job->method, order->job.method) &&
        values_are_same(job->params, order->job.params) &&
        values_are_same(job->kwargs, order->job.kwargs))
        return_once_issued(order, job, job->id);
    else
        errand_fail(&order->errand, MW_BAD_REQUEST, false,
                    "the job \"%s\" exists, with another method or other parameters",
                    order->errand.id);
}

static void on_indexed(void *context, const struct response *response)
{
    struct order *order = context;

    streams_observe(response);
    order->job.entry = integer_of(mw_member(response->body, "seq"));
    if (response->trouble == NULL)
        ledger_edit(&(struct ledger_edit){order->errand.id, decide_submit, on_submitted, order});
    else
        (void)errand_found(&order->errand, NULL, response->trouble, false);
}

static bool read_options(struct order *order, msgpack_object options)
{
    enum {
        ID,
        DELAY,
        RETRIES,
        BACKOFF,
        KWARGS,
        OPTION_COUNT
    };
    static const char *const names[] = {"id", "delay_ms", "retries", "backoff_ms", "kwargs", NULL};
    struct errand *errand = &order->errand;
    struct job *job = &order->job;
    msgpack_object values[OPTION_COUNT];
    int64_t delay_ms = 0;

    if (options.type != MSGPACK_OBJECT_MAP && options.type != MSGPACK_OBJECT_NIL) {
        errand_fail(errand, MW_BAD_REQUEST, false, "options must be a map");
        return false;
    }
    job->backoff_ms = BACKOFF_DEFAULT_MS;
    if (!errand_read(errand, options, names, values) ||
        !errand_number(errand, "delay_ms", values[DELAY], YEAR_MS, &delay_ms) ||
        !errand_number(errand, "retries", values[RETRIES], RETRIES_MAX, &job->retries) ||
        !errand_number(errand, "backoff_ms", values[BACKOFF], YEAR_MS, &job->backoff_ms))
        return false;
    job->kwargs = values[KWARGS];
    job->submitted = wall_ms();
    job->due = delay_ms > 0 ? job->submitted + delay_ms + 1 : 0;
    if (values[ID].type != MSGPACK_OBJECT_NIL)
        return errand_take_id(errand, values[ID]);
    errand->id = formatted("j%.20s", token_create().text);
    return true;
}

static bool read_method(struct order *order, msgpack_object value)
{
    char *name = text_of(value);
    const struct method *method = name != NULL ? catalog_method(name) : NULL;

    if (name == NULL)
        errand_fail(&order->errand, MW_BAD_REQUEST, false, "method must be a string");
    else if (settings_denial(name) != NULL)
        errand_fail(&order->errand, MW_DENIED, false, "%s: %s", name, settings_denial(name));
    else if (method == NULL)
        errand_fail(&order->errand, MW_NOT_FOUND, false, "no pool has a method named \"%s\"", name);
    else
        order->job.pool = mw_text(method->pool->name);
    free(name);
    return method != NULL;
}

static void job_submit(struct call *call, struct body params, msgpack_object meta)
{
    static const char *const names[] = {"method", "params", "options", NULL};
    struct order *order = errand_create(sizeof(*order), call, params, meta);
    struct errand *errand = &order->errand;
    struct job *job = &order->job;
    msgpack_object args[3];

    if (!errand_read(errand, errand->params, names, args) || !read_method(order, args[0]) ||
        !read_options(order, args[2]))
        return;
    job->id = mw_text(errand->id);
    job->method = args[0];
    job->params = args[1].type != MSGPACK_OBJECT_NIL ? args[1] : mw_array(NULL, 0);
    job->meta = errand->meta;
    job->round = job_new_round();

    const char *fault = settle_arguments(&job->params, &job->kwargs);
    if (fault != NULL)
        errand_fail(errand, MW_BAD_REQUEST, false, "%s", fault);
    else if (!ledger_fits(job, ROOM_FOR_OUTCOME))
        errand_fail(errand, MW_TOO_LARGE, false, "the job is over the NATS server's max_payload");
    else
        index_add(job, on_indexed, order);
}

static bool decide_cancel(void *context, struct job *job)
{
    struct order *order = context;

    if (job->revision == 0 || job->state >= JOB_DONE)
        return false;
    job_end_with(job, MW_CANCELLED, "the job was cancelled", &order->error);
    if (!ledger_fits(job, 0))
        job->progress = mw_nil();
    order->has_changed = true;
    return true;
}

static void on_cancelled(void *context, const struct job *job, const char *trouble)
{
    struct order *order = context;

    if (!errand_found(&order->errand, job, trouble, true))
        return;
    if (order->has_changed && job->state == JOB_CANCELLED)
        ledger_announce_end(order->errand.id, job);
    errand_show(&order->errand, job);
}

static bool decide_retry(void *context, struct job *job)
{
    const struct order *order = context;

    if (job->revision == 0 || job->state <= JOB_DONE || job->round == order->job.round)
        return false;
    job->state = JOB_QUEUED;
    job->round = order->job.round;
    job->ended = job->failures = job->losses = job->doubted = 0;
    job->progress = job->error = job->owner = mw_nil();
    return true;
}

static void on_retried(void *context, const struct job *job, const char *trouble)
{
    struct order *order = context;
    struct job_view view;

    if (!errand_found(&order->errand, job, trouble, true))
        return;
    if (job->state == JOB_DONE && job->round != order->job.round)
        errand_fail(
            &order->errand, MW_BAD_REQUEST, false,
            "the job \"%s\" is done; only one that has failed or was cancelled can be retried",
            order->errand.id);
    else
        return_once_issued(order, job, job_show(job, false, &view));
}

static void edit_named_job(struct order *order, ledger_decision *decide, ledger_callback *done)
{
    struct errand *errand = &order->errand;
    msgpack_object id;

    if (errand_read(errand, errand->params, (const char *const[]){"id", NULL}, &id) &&
        errand_take_id(errand, id))
        ledger_edit(&(struct ledger_edit){errand->id, decide, done, order});
}

static void job_cancel(struct call *call, struct body params, msgpack_object meta)
{
    edit_named_job(errand_create(sizeof(struct order), call, params, meta), decide_cancel,
                   on_cancelled);
}

static void job_retry(struct call *call, struct body params, msgpack_object meta)
{
    struct order *order = errand_create(sizeof(*order), call, params, meta);

    order->job.round = job_new_round();
    edit_named_job(order, decide_retry, on_retried);
}

void job_methods_serve(struct call *call, const char *name, struct body params, msgpack_object meta)
{
    static const struct {
        const char *name;
        void (*serve)(struct call *call, struct body params, msgpack_object meta);
    } methods[] = {
        {"job.submit", job_submit}, {"job.get", job_get},     {"job.wait", job_wait},
        {"job.cancel", job_cancel}, {"job.retry", job_retry}, {"job.list", job_list},
    };

    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strcmp(name, methods[i].name) != 0)
            continue;
        if (streams_trouble() != NULL)
            call_fail(call, MW_UNAVAILABLE, false, "no shared jobs for now: %s", streams_trouble());
        else
            methods[i].serve(call, params, meta);
        return;
    }
    call_fail(call, MW_NOT_FOUND, false, "%s is not served over NATS", name);
}
