/* service.c: a module that lives on events and on calls with no parent, as a service does, for
 * tests/router/core/test_nested.py. */
#include <mwpool/worker.h>

static bool said_goodbye;

static void fire_result(void *context, const struct mw_answer *answer)
{
    (void)context;
    mw_fire("service/done", mw_answer_code(answer) == MW_OK ? *mw_answer_result(answer) : mw_nil());
}

static void on_order(void *context, const struct mw_event *event)
{
    mw_call_start(NULL, "test.echo", *mw_event_data(event), NULL, fire_result, context, NULL);
}

static void *open_service(void *context)
{
    struct mw_answer *too_early = mw_call(NULL, "test.ping", mw_nil(), NULL);

    mw_answer_free(too_early);
    return mw_subscribe("service/order", on_order, NULL, NULL) == MW_OK ? context : NULL;
}

static void log_answer(void *which, const struct mw_answer *answer)
{
    mw_log(NULL, MW_LOG_INFO, "%s call: %s", (char *)which, mw_code_name(mw_answer_code(answer)));
    said_goodbye = true;
}

static void draining(void)
{
    static char awaited[] = "awaited", abandoned[] = "abandoned";

    mw_call_start(NULL, "test.sleep", MW_ARRAY(mw_int(60)), NULL, log_answer, abandoned, NULL);
    mw_call_start(NULL, "test.sleep", MW_ARRAY(mw_double(0.05)), NULL, log_answer, awaited, NULL);
}

static bool drained(void)
{
    return said_goodbye;
}

static void retire(struct mw_request *request)
{
    mw_retire();
    mw_return(request, mw_nil());
}

static const struct mw_method methods[] = {{"service.retire", retire}, {NULL}};
static const struct mw_resource resources[] = {
    {"service", open_service, .context = &said_goodbye},
    {NULL},
};

MW_MODULE(.methods = methods, .resources = resources, .draining = draining, .drained = drained);
