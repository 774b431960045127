/* kind_hosted.c: every actor that is not built in, as calls to a Python worker that hosts Kingpin.
 * Runs in `mwpool run`. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/pass.h"
#include "plan/url.h"
#include "plan/value.h"
#include "wire/pack.h"

#define BUILD_LIMIT_NS (120 * SECOND)

/* The limit, the condition and warn_on_failure are applied on this side. */
static void pack_request(struct buf *out, const struct actor *actor, bool dry)
{
    pack_map(out, 2);
    pack_key_bool(out, "dry", dry);
    pack_text(out, "definition");
    pack_map(out, actor->written_desc != NULL ? 6 : 5);
    pack_key_text(out, "actor", actor->class_name);
    if (actor->written_desc != NULL)
        pack_key_text(out, "desc", actor->written_desc);
    pack_key_uint(out, "timeout", 0);
    pack_text(out, "options");
    value_pack(out, actor->options);
    pack_text(out, "init_tokens");
    value_pack(out, actor->tokens);
    pack_text(out, "init_context");
    value_pack(out, actor->contexts);
}

/* A class makes its default `desc` of its options, and may have a default timeout of its own. */
static void take_summary(struct actor *actor, struct span summary)
{
    const struct span desc = member_text(summary, "desc");
    const struct span timeout = member_text(summary, "timeout");
    const struct span acts = member_value(summary, "acts");

    if (desc.size > 0)
        actor->desc =
            actor->written_desc != NULL ? xmemdup(desc.data, desc.size) : url_text_shown(desc);
    if (actor->timeout == NULL && timeout.size > 0)
        actor->timeout = json_stringn(timeout.data, timeout.size);
    buf_append(&actor->inner, acts.data, acts.size);
}

static bool prepare(struct actor *actor, struct backends *backends, bool dry, struct buf *why)
{
    struct buf params = {0};

    pack_request(&params, actor, dry);

    struct mw_answer *answer = backends_call(backends, BACKEND_HOSTED, "kingpin.build",
                                             buf_span(&params), BUILD_LIMIT_NS, why);
    buf_release(&params);
    if (answer == NULL)
        return false;

    take_summary(actor, answer_result_span(answer));
    mw_answer_free(answer);
    return true;
}

static void start(struct actor *actor)
{
    struct buf params = {0};

    pack_request(&params, actor, pass_is_dry(actor));
    pass_call(actor, BACKEND_HOSTED_METHOD, buf_span(&params));
    buf_release(&params);
}

/* Reports the failures in an encoded map's `data`. Returns their worst class; success if none. */
static enum outcome record_failures(struct actor *actor, struct span map)
{
    enum outcome worst = OUTCOME_SUCCESS;
    struct span list = items_of(member_value(map, "data"));
    struct span failure;

    while (read_value(&list, &failure)) {
        enum outcome outcome = outcome_named(member_text(failure, "class"), OUTCOME_UNEXPECTED);

        pass_report(actor, outcome, member_text(failure, "message"));
        worst = MAX(worst, outcome);
    }
    return worst;
}

static void answered(struct actor *actor, const struct mw_answer *answer)
{
    const char *type = mw_answer_type(answer);

    if (mw_answer_code(answer) == MW_OK) {
        pass_finish(actor, OUTCOME_SUCCESS);
    } else if (mw_answer_code(answer) != MW_HANDLER) {
        pass_fail(actor, OUTCOME_UNEXPECTED, "%s%s", mw_answer_message(answer),
                  mw_answer_started(answer) ? "; the actor may have done part of its work" : "");
    } else {
        enum outcome outcome = outcome_named(span_of(type != NULL ? type : ""), OUTCOME_UNEXPECTED);
        enum outcome worst = record_failures(actor, answer_error_span(answer));

        if (worst == OUTCOME_SUCCESS)
            pass_report(actor, outcome, span_of(mw_answer_message(answer)));
        pass_finish(actor, MAX(outcome, worst));
    }
}

static enum outcome cut_short(struct actor *actor)
{
    return record_failures(actor, backends_progress(actor->call));
}

bool kind_explain_hosted(struct buf *out, struct backends *backends, const char *name)
{
    struct buf params = {0};
    struct span help;

    pack_map(&params, 1);
    pack_key_text(&params, "actor", name);

    struct mw_answer *answer = backends_call(backends, BACKEND_HOSTED, "kingpin.explain",
                                             buf_span(&params), BUILD_LIMIT_NS, out);
    buf_release(&params);
    if (answer == NULL)
        return false;

    struct span result = answer_result_span(answer);
    if (read_str(&result, &help))
        text_escape_lines(out, help);
    buf_append(out, "\n", 1);
    mw_answer_free(answer);
    return true;
}

const struct actor_kind kind_hosted = {
    .backend = BACKEND_HOSTED,
    .calls_when_dry = true,
    .prepare = prepare,
    .start = start,
    .answered = answered,
    .cut_short = cut_short,
};
