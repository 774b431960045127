/* nest.c: handlers that call and subscribe, for tests/router/core/test_nested.py. The methods are
 * named after the pool, so several pools can load it: POOL.call and so on. */
#include <mwpool/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int callbacks_run;
static uint64_t hoard;

/* The first argument is the method, and the rest are its own. */
static bool take_call(struct mw_request *request, const char **target, msgpack_object *params)
{
    const char *method;

    if (!MW_ARGS(request, MW_ARG(method), MW_REST))
        return false;

    msgpack_object_array all = mw_params(request).via.array;
    *target = method;
    *params = mw_array(all.ptr + 1, all.size - 1);
    return true;
}

static void call_for(struct mw_request *request, struct mw_request *parent)
{
    const char *method;
    msgpack_object params;

    if (!take_call(request, &method, &params))
        return;

    struct mw_answer *answer = mw_call(parent, method, params, NULL);
    mw_fire("nest/answered", mw_text(mw_code_name(mw_answer_code(answer))));
    mw_pass_on(request, answer);
    mw_answer_free(answer);
}

static void call(struct mw_request *request)
{
    call_for(request, request);
}

static void call_alone(struct mw_request *request)
{
    call_for(request, NULL);
}

static void pass_on(void *request, const struct mw_answer *answer)
{
    mw_pass_on(request, answer);
}

static uint64_t start_with(struct mw_request *request, mw_answer_callback *callback)
{
    const char *method;
    msgpack_object params;
    uint64_t number = 0;

    if (take_call(request, &method, &params) &&
        mw_call_start(request, method, params, NULL, callback, request, &number) != MW_OK)
        mw_fail(request, "start", "%s", mw_last_error());
    return number;
}

static void start(struct mw_request *request)
{
    start_with(request, pass_on);
}

static void start_and_cancel(struct mw_request *request)
{
    mw_call_cancel(start_with(request, pass_on));
}

static void call_again(void *request, const struct mw_answer *answer)
{
    (void)answer;
    call(request);
}

/* A blocking call from inside a callback of the running loop. */
static void call_in_callback(struct mw_request *request)
{
    start_with(request, call_again);
}

static void count_answer(void *context, const struct mw_answer *answer)
{
    (void)context, (void)answer;
    callbacks_run++;
}

static void count_event(void *context, const struct mw_event *event)
{
    (void)context, (void)event;
    callbacks_run++;
}

/* Makes an answer and an event arrive during a blocking call; says how many callbacks had run. */
static void reenter(struct mw_request *request)
{
    mw_subscribe("nest/poke", count_event, NULL, NULL);
    mw_call_start(NULL, "pool.methods", mw_nil(), NULL, count_answer, NULL, NULL);
    mw_fire("nest/poke", mw_nil());
    mw_answer_free(mw_call(request, "test.sleep", MW_ARRAY(mw_double(0.05)), NULL));
    mw_return(request, mw_int(callbacks_run));
}

static void callbacks(struct mw_request *request)
{
    mw_return(request, mw_int(callbacks_run));
}

static void bad_calls(struct mw_request *request)
{
    struct mw_call_options options = {sizeof(options), .meta = MW_MAP({mw_text("n"), mw_int(1)})};
    struct mw_answer *answers[] = {
        mw_call(request, "", mw_nil(), NULL),
        mw_call(request, "test.echo", mw_int(1), NULL),
        mw_call(request, "test.echo", mw_encoded("\xc1", 1), NULL),
        mw_call(request, "test.ping", mw_nil(), &options),
    };
    msgpack_object messages[4];

    for (size_t i = 0; i < 4; i++)
        messages[i] = mw_text(mw_answer_message(answers[i]));
    mw_return(request, mw_array(messages, 4));
    for (size_t i = 0; i < 4; i++)
        mw_answer_free(answers[i]);
}

static void await_event(struct mw_request *request)
{
    const char *glob;
    int64_t timeout_ms = 0;
    uint64_t subscription;
    struct mw_event *event;

    if (!MW_ARGS(request, MW_ARG(glob), MW_OPTIONAL(timeout_ms)))
        return;
    mw_subscribe(glob, NULL, NULL, &subscription);
    mw_fire("nest/waiting", mw_nil());

    enum mw_code code = mw_next_event(request, subscription, timeout_ms, &event);
    mw_unsubscribe(subscription);
    if (code == MW_OK)
        mw_return(request, MW_ARRAY(mw_text(mw_event_tag(event)), *mw_event_data(event)));
    else
        mw_return(request, mw_text(mw_code_name(code)));
    mw_event_free(event);
}

static void start_hoarding(struct mw_request *request)
{
    mw_return(request, mw_bool(mw_subscribe("flood", NULL, NULL, &hoard) == MW_OK));
}

/* Reads events and gaps until they account for `total`: [kept, missed]. */
static void count_hoard(struct mw_request *request)
{
    int64_t total, kept = 0, missed = 0;
    struct mw_event *event;

    if (!MW_ARGS(request, MW_ARG(total)))
        return;
    while (kept + missed < total && mw_next_event(request, hoard, 0, &event) == MW_OK) {
        kept += mw_event_missed(event) == 0;
        missed += (int64_t)mw_event_missed(event);
        mw_event_free(event);
    }
    mw_return(request, MW_ARRAY(mw_int(kept), mw_int(missed)));
}

/* Fires once the file "go" exists, and leaves the file "fired". Answers how many failed. */
static void flood(struct mw_request *request)
{
    static const char filler[1000];
    int count, failed = 0;

    if (!MW_ARGS(request, MW_ARG(count)))
        return;
    while (access("go", F_OK) != 0 && !mw_cancelled(request))
        usleep(1000);
    for (int i = 0; i < count; i++)
        failed += mw_fire("flood", mw_bytes(filler, sizeof(filler))) == MW_OVERLOADED;
    if (rename("go", "fired") != 0)
        failed = -1;
    mw_return(request, mw_int(failed));
}

static bool load(void)
{
    static const struct mw_method methods[] = {
        {"call", call},
        {"call_alone", call_alone},
        {"start", start, .deferred = true},
        {"start_and_cancel", start_and_cancel, .deferred = true},
        {"call_in_callback", call_in_callback, .deferred = true},
        {"reenter", reenter},
        {"callbacks", callbacks},
        {"bad_calls", bad_calls},
        {"await_event", await_event},
        {"start_hoarding", start_hoarding},
        {"count_hoard", count_hoard},
        {"flood", flood},
    };
    msgpack_object_str pool = mw_setting("pool").via.str;
    char name[128];

    for (size_t i = 0; i < sizeof(methods) / sizeof(methods[0]); i++) {
        struct mw_method method = methods[i];

        (void)snprintf(name, sizeof(name), "%.*s.%s", (int)pool.size, pool.ptr, method.name);
        method.name = name;
        if (!mw_add_method(&method, sizeof(method)))
            return false;
    }
    return true;
}

MW_MODULE(.load = load);
