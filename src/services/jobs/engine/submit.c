/* submit.c: make a job of a job.submit and its options, and answer once it is stored. */
#include "services/jobs/engine/submit.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/text.h"
#include "services/common/catalog.h"
#include "services/jobs/engine/arguments.h"
#include "services/jobs/engine/replies.h"
#include "wire/pack.h"

enum {
    RETRIES_MAX = 1000000,
    BACKOFF_DEFAULT_MS = 1000,
};

struct submit {
    struct mw_request *request;
    const char *method; /* as given, which may be too long for a job */
    struct job job;
    struct buf values; /* what the job points to */
    bool conflicts;    /* with the job that has its id */
    const char *found; /* the state of that job, if it has ended and is not done */

    /* The options that are not stored as they are given. */
    int64_t delay_ms;
    msgpack_object kwargs;
};

#define AT(member) offsetof(struct submit, member)

/* A new option is refused by each driver until that names it among its `options`. */
static const struct field options[] = {
    {"id", FIELD_TEXT, AT(job.id), JOB_ID_MAX},
    {"delay_ms", FIELD_DURATION, AT(delay_ms)},
    {"retries", FIELD_COUNT, AT(job.retries), RETRIES_MAX},
    {"backoff_ms", FIELD_DURATION, AT(job.backoff_ms)},
    {"kwargs", FIELD_VALUE, AT(kwargs)},
    {NULL},
};

static bool check_options_are_kept(struct mw_request *request, msgpack_object given)
{
    for (const struct field *option = options; option->name != NULL; option++) {
        const char *const *kept = job_driver.options;

        while (*kept != NULL && strcmp(*kept, option->name) != 0)
            kept++;
        if (*kept == NULL && mw_member(given, option->name).type != MSGPACK_OBJECT_NIL)
            return refuse(request, MW_BAD_REQUEST, "the jobs of this listener cannot have %s",
                          option->name);
    }
    return true;
}

static size_t append(struct buf *values, msgpack_object value)
{
    msgpack_packer packer = pack_into(values);
    const size_t before = values->size;

    if (value.type != MSGPACK_OBJECT_NIL)
        (void)msgpack_pack_object(&packer, value);
    return values->size - before;
}

/* One call is stored in one way, however its arguments were given. */
static bool take_values(struct submit *submit, msgpack_object params)
{
    const msgpack_object meta = mw_info(submit->request)->meta;
    struct job *job = &submit->job;

    if (params.type != MSGPACK_OBJECT_ARRAY && params.type != MSGPACK_OBJECT_MAP)
        return refuse(submit->request, MW_BAD_REQUEST, "params must be an array or a map");
    job->params.size = append(&submit->values, params);
    job->kwargs.size = append(&submit->values, submit->kwargs);
    job->meta.size = append(&submit->values, meta.via.map.size > 0 ? meta : mw_nil());
    if (submit->values.failed)
        return refuse(submit->request, MW_OVERLOADED, "there is no memory for the job");
    job->params.data = submit->values.data;
    job->kwargs.data = job->params.data + job->params.size;
    job->meta.data = job->kwargs.data + job->kwargs.size;

    const char *problem = message_settle_arguments(&job->params, &job->kwargs);
    return problem == NULL || refuse(submit->request, MW_BAD_REQUEST, "%s", problem);
}

static bool check_method(struct mw_request *request, const char *name, bool is_catalog_fresh)
{
    if (!is_catalog_fresh)
        return refuse(request, MW_UNAVAILABLE, "the router did not list its methods");
    if (catalog_is_servers_own(name))
        return refuse(request, MW_BAD_REQUEST, "%s is the server's own method, and cannot be a job",
                      name);
    return catalog_method(name) != NULL ||
           refuse(request, MW_NOT_FOUND, "there is no method named \"%.255s\"", name);
}

/* In order of time, so that an index of ids grows at its end; and never a number to JSON. The count
 * starts at random, which keeps servers that share their jobs apart. */
static void make_up_id(struct job *job)
{
    static uint64_t count;

    if (count == 0 && getrandom(&count, sizeof(count), 0) != (ssize_t)sizeof(count))
        abort(); /* so few bytes always come whole */
    (void)snprintf(job->id, sizeof(job->id), "j%011" PRIx64 "%012" PRIx64, (uint64_t)job->submitted,
                   ++count & UINT64_C(0xffffffffffff));
}

static bool read_submit(struct submit *submit)
{
    struct mw_request *request = submit->request;
    struct job *job = &submit->job;
    msgpack_object params = mw_array(NULL, 0), given = mw_nil();

    if (!MW_ARGS(request, {"method", &submit->method, MW_TYPE_TEXT}, MW_OPTIONAL(params),
                 {"options", &given, MW_TYPE_ANY, true}))
        return false;
    if (!mw_service_caller_may_call(request, submit->method))
        return refuse(request, MW_DENIED, "this listener's allow list does not name \"%.255s\"",
                      submit->method);
    job->backoff_ms = BACKOFF_DEFAULT_MS;
    if (!arguments_read_map(request, given, options, submit) ||
        !check_options_are_kept(request, given) || !take_values(submit, params))
        return false;
    text_copy(job->method, sizeof(job->method), span_of(submit->method));
    job->submitted = job_now_ms();
    job->due = submit->delay_ms > 0 ? job->submitted + submit->delay_ms + 1 : 0;
    if (job->id[0] == '\0')
        make_up_id(job);
    return true;
}

static void destroy(struct submit *submit)
{
    buf_release(&submit->values);
    free(submit);
}

static bool compare(void *context, struct job *earlier)
{
    struct submit *submit = context;

    submit->conflicts = !job_is_same_call(earlier, &submit->job);
    submit->found = job_has_ended(earlier) && earlier->state != JOB_DONE
                        ? job_state_name(earlier->state)
                        : NULL;
    return false;
}

static void on_stored(void *context, const struct job *job UNUSED, const struct job_fault *fault)
{
    struct submit *submit = context;

    if (fault == NULL && !submit->conflicts && submit->found != NULL)
        mw_log(submit->request, MW_LOG_WARNING,
               "the job \"%s\" was submitted again, but it stays %s until job.retry",
               submit->job.id, submit->found);
    if (fault != NULL)
        reply_fault(submit->request, fault);
    else if (submit->conflicts)
        refuse(submit->request, MW_BAD_REQUEST,
               "the job \"%s\" exists, with another method or other parameters", submit->job.id);
    else
        mw_return(submit->request, mw_text(submit->job.id));
    destroy(submit);
}

static void on_methods_learned(void *context, bool learned)
{
    struct submit *submit = context;

    if (check_method(submit->request, submit->method, learned))
        job_driver.add(&submit->job, compare, on_stored, submit);
    else
        destroy(submit);
}

void job_submit(struct mw_request *request)
{
    struct submit *submit = xcalloc(1, sizeof(*submit));

    submit->request = request;
    if (!read_submit(submit))
        destroy(submit);
    else if (catalog_method(submit->method) == NULL) /* a reload may have added it just now */
        job_driver.learn_methods(on_methods_learned, submit);
    else
        on_methods_learned(submit, true);
}
