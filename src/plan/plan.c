/* plan.c: one `mwpool run` from start to end: which passes there are, and the exit status. */
#include "plan/plan.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "plan/console.h"
#include "plan/load.h"
#include "plan/pass.h"
#include "plan/value.h"
#include "plan/waiting.h"

static struct actor *load(const struct loading *loading)
{
    struct buf why = {0};
    struct actor *root = load_plan(loading, &why);

    if (root == NULL && waiting_signal() == 0)
        console_say(LEVEL_ERROR, "%s", buf_text(&why));
    buf_release(&why);
    return root;
}

static bool load_and_run(struct ev_loop *loop, const struct loading *loading)
{
    struct actor *root = load(loading);
    bool succeeded = root != NULL && pass_run(loop, loading->backends, root, loading->dry);

    actor_destroy(&root);
    return succeeded;
}

/* Only what drops the dry pass in Kingpin does so here. */
static bool skips_dry_pass(void)
{
    static const char *const yes[] = {"true", "yes", "t", "1", NULL};
    const char *word = getenv("SKIP_DRY");

    if (word == NULL || value_truth_of_word(word) == TRUTH_FALSE)
        return false;
    if (value_is_one_of(word, yes))
        return true;
    console_say(LEVEL_WARNING, "SKIP_DRY is \"%.80s\", not true or false; the dry pass stays",
                word);
    return false;
}

static bool run_passes(struct ev_loop *loop, struct loading *loading)
{
    bool only_dry = loading->settings->mode == PLAN_DRY;

    if (only_dry || !skips_dry_pass()) {
        loading->dry = true;
        if (!load_and_run(loop, loading))
            return false;
        console_say(LEVEL_INFO, "the dry pass succeeded");
        if (only_dry)
            return true;
        loading->dry = false;
        loading->quiet = true;
    }
    if (!load_and_run(loop, loading))
        return false;
    console_say(LEVEL_INFO, "the plan succeeded");
    return true;
}

static bool write_orgchart(const char *path, const struct actor *root)
{
    json_t *chart = json_array();

    actor_chart(chart, root, "");

    bool written = json_dump_file(chart, path, JSON_INDENT(2)) == 0;
    if (!written)
        console_say(LEVEL_ERROR, "cannot write %s: %s", path, strerror(errno));
    json_decref(chart);
    return written;
}

static enum plan_status build_only(struct loading *loading)
{
    const char *orgchart = loading->settings->orgchart;

    loading->dry = true;

    struct actor *root = load(loading);
    enum plan_status status = root == NULL ? PLAN_NOT_BUILT : PLAN_DONE;
    if (root != NULL && orgchart != NULL && !write_orgchart(orgchart, root))
        status = PLAN_FAILED;
    actor_destroy(&root);
    return status;
}

static bool explain(const struct loading *loading)
{
    const char *name = value_text(loading->settings->actor, "actor");
    const struct actor_kind *kind = kind_named(name);
    struct buf text = {0};
    bool found = true;

    if (kind == &kind_hosted)
        found = kind_explain_hosted(&text, loading->backends, name);
    else
        kind_explain(&text, kind);
    if (found)
        fputs(buf_text(&text), stdout);
    else
        console_say(LEVEL_ERROR, "%s", buf_text(&text));
    buf_release(&text);
    return found;
}

static enum plan_status dispatch(struct ev_loop *loop, struct loading *loading)
{
    if (loading->settings->mode == PLAN_BUILD)
        return build_only(loading);
    if (loading->settings->mode == PLAN_EXPLAIN)
        return explain(loading) ? PLAN_DONE : PLAN_FAILED;
    return run_passes(loop, loading) ? PLAN_DONE : PLAN_FAILED;
}

int plan_execute(const struct plan_settings *settings)
{
    struct ev_loop *loop = waiting_open();

    console_open(settings->level, settings->color);
    if (loop == NULL) {
        console_say(LEVEL_ERROR, "cannot start an event loop: %s", strerror(errno));
        return PLAN_FAILED;
    }
    json_set_alloc_funcs(xmalloc, free); /* so that building a value cannot fail */

    struct loading loading = {settings, backends_create(loop, settings)};
    int status = dispatch(loop, &loading);
    if (status != PLAN_DONE && waiting_signal() != 0) {
        console_say(LEVEL_ERROR, "stopped by SIG%s", sigabbrev_np(waiting_signal()));
        status = PLAN_SIGNALLED + waiting_signal();
    }
    backends_destroy(&loading.backends);
    waiting_close();
    return status;
}
