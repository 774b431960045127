/* kind_call.c: pool.Call, which calls a method on the user's own server. Runs in `mwpool run`. */
#include <mwpool/json.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/console.h"
#include "plan/pass.h"
#include "plan/url.h"
#include "plan/value.h"

enum {
    RESULT_SHOWN_MAX = 1000,
};

/* Through the public conversion, so that {"$bytes": ...} means what it does everywhere else. */
static bool pack_params(struct buf *out, const struct actor *actor, struct mw_json_error *error)
{
    const json_t *params = json_object_get(actor->options, "params");
    char *text = params != NULL && !json_is_null(params) ? json_dumps(params, 0) : xstrdup("[]");
    size_t size = 0;
    void *packed = mw_json_to_msgpack(text, strlen(text), &size, error);
    bool done = packed != NULL;

    if (done)
        buf_append(out, packed, size);
    free(packed);
    free(text);
    return done;
}

static bool prepare(struct actor *actor, struct backends *backends UNUSED, bool dry UNUSED,
                    struct buf *why)
{
    const char *method = value_text(actor->options, "method");
    struct mw_json_error error;
    struct buf params = {0};
    bool fits = pack_params(&params, actor, &error);

    buf_release(&params);
    if (!fits)
        buf_printf(why, "params: %s", error.message);
    else if (method == NULL)
        buf_printf(why, "the option method names no method");
    else if (actor->desc == NULL)
        actor->desc = xasprintf("Call %s", method);
    return fits && method != NULL;
}

static void start(struct actor *actor)
{
    struct buf params = {0};

    if (!pass_is_dry(actor))
        pack_params(&params, actor, NULL);
    pass_call(actor, pass_is_dry(actor) ? "pool.methods" : value_text(actor->options, "method"),
              buf_span(&params));
    buf_release(&params);
}

static bool has_bad_result(const struct mw_answer *answer)
{
    const char *type = mw_answer_type(answer);

    return mw_answer_code(answer) == MW_HANDLER && type != NULL && strcmp(type, "bad_result") == 0;
}

/* Recoverable is a refusal, by the server or the handler, or a timeout. Where the answer was lost,
 * the plan cannot tell what it would be going on from. */
static enum outcome outcome_of(const struct mw_answer *answer)
{
    const char *type = mw_answer_type(answer);

    if (has_bad_result(answer))
        return OUTCOME_UNRECOVERABLE;
    switch (mw_answer_code(answer)) {
    case MW_HANDLER:
        return outcome_named(span_of(type != NULL ? type : ""), OUTCOME_RECOVERABLE);
    case MW_TIMEOUT:
    case MW_WEDGED:
        return OUTCOME_RECOVERABLE;
    case MW_OVERLOADED:
    case MW_UNAVAILABLE:
        return mw_answer_started(answer) ? OUTCOME_UNEXPECTED : OUTCOME_RECOVERABLE;
    case MW_BAD_REQUEST:
    case MW_TOO_LARGE:
    case MW_NOT_FOUND:
    case MW_DENIED:
        return OUTCOME_UNRECOVERABLE;
    default:
        return OUTCOME_UNEXPECTED;
    }
}

static const char *fate_of(const struct actor *actor, const struct mw_answer *answer)
{
    if (pass_is_dry(actor) || !mw_answer_started(answer))
        return "the handler did not run";
    if (has_bad_result(answer))
        return "the handler ran, and only its result is lost";
    return "the handler may have done some or all of its work";
}

/* A result may be a secret, so it is shown only on request. */
static void log_result(const struct actor *actor, const char *method, struct span result)
{
    pass_say(actor, LEVEL_INFO, "%s succeeded", method);
    if (!console_wants(LEVEL_DEBUG))
        return;

    char *text = mw_json_from_msgpack(result.data, result.size, 0);
    char *shown = url_text_shown(
        text_prefix(span_of(text != NULL ? text : mw_json_last_error()), RESULT_SHOWN_MAX));
    pass_say(actor, LEVEL_DEBUG, "%s returned %s", method, shown);
    free(shown);
    free(text);
}

static void answered(struct actor *actor, const struct mw_answer *answer)
{
    const char *method = value_text(actor->options, "method");
    const struct span result = answer_result_span(answer);
    const char *incident = mw_answer_incident(answer);

    if (mw_answer_code(answer) != MW_OK) {
        pass_fail(actor, outcome_of(answer), "%s: %s (%s%s%s)",
                  mw_code_name(mw_answer_code(answer)), mw_answer_message(answer),
                  fate_of(actor, answer), incident != NULL ? "; see incident " : "",
                  incident != NULL ? incident : "");
    } else if (!pass_is_dry(actor)) {
        log_result(actor, method, result);
        pass_finish(actor, OUTCOME_SUCCESS);
    } else if (item_named(result, span_of(method)).size > 0) {
        pass_say(actor, LEVEL_INFO, "would call %s", method);
        pass_finish(actor, OUTCOME_SUCCESS);
    } else {
        pass_fail(actor, OUTCOME_UNRECOVERABLE, "the server offers no method \"%.200s\"", method);
    }
}

const struct actor_kind kind_call = {
    .name = "pool.Call",
    .help = "Calls a method on a running server. The dry pass checks that the server offers it.",
    .options =
        (const struct actor_option[]){
            {"method", TAKES_STRING, true, "its name"},
            {"params", TAKES_LIST | TAKES_MAP, false, "its arguments, by position or by name"},
            {0},
        },
    .backend = BACKEND_SERVER,
    .calls_when_dry = true,
    .prepare = prepare,
    .start = start,
    .answered = answered,
};
