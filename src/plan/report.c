/* report.c: the live tree and the list of failures. Runs in `mwpool run`. */
#include "plan/report.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/console.h"

enum {
    MESSAGE_MAX = 4000, /* the log has had the whole of it */
    DESC_COLUMNS = 60,
};

struct failure {
    const struct actor *actor;
    enum outcome outcome;
    char *message;
    STAILQ_ENTRY(failure) entry;
};

struct picture {
    struct buf lines;
    unsigned rows_left;
    size_t hidden;
    int64_t now_ns;
};

void report_add(struct failures *failures, const struct actor *actor, enum outcome outcome,
                struct span message)
{
    struct failure *failure = xmalloc(sizeof(*failure));

    message = text_prefix(message, MESSAGE_MAX);
    *failure = (struct failure){actor, outcome, xmemdup(message.data, message.size)};
    STAILQ_INSERT_TAIL(failures, failure, entry);
}

static bool is_forgiven(const struct actor *actor)
{
    while (actor != NULL && !actor->forgiven)
        actor = actor->parent;
    return actor != NULL;
}

static void list_failures(const struct failures *failures, bool dry, bool forgiven)
{
    const enum log_level level = forgiven ? LEVEL_WARNING : LEVEL_ERROR;
    const struct failure *failure;
    struct buf place = {0};
    size_t count = 0;

    STAILQ_FOREACH (failure, failures, entry)
        count += is_forgiven(failure->actor) == forgiven;
    if (count > 0)
        console_say(level, "%zu failure%s%s%s:", count, count == 1 ? "" : "s",
                    dry ? " in the dry pass" : "", forgiven ? " under warn_on_failure" : "");
    STAILQ_FOREACH (failure, failures, entry) {
        if (is_forgiven(failure->actor) != forgiven)
            continue;
        buf_clear(&place);
        actor_place(&place, failure->actor);
        console_say(level, "  %s [%s] %s: %s", buf_text(&place), failure->actor->desc,
                    outcome_name(failure->outcome), failure->message);
    }
    buf_release(&place);
}

void report_failures(struct failures *failures, bool dry)
{
    list_failures(failures, dry, true);
    list_failures(failures, dry, false);
    for (struct failure *failure = STAILQ_FIRST(failures), *next; failure != NULL; failure = next) {
        next = STAILQ_NEXT(failure, entry);
        free(failure->message);
        free(failure);
    }
    STAILQ_INIT(failures);
}

static void draw_row(struct picture *picture, const struct actor *actor, int depth)
{
    struct buf *out = &picture->lines;
    int64_t age_ns = picture->now_ns - actor->started_ns;

    buf_printf(out, "%*s", 2 * depth, "");
    text_escape(out, text_prefix(span_of(actor->desc), DESC_COLUMNS));
    if (actor->act_count > 1)
        buf_printf(out, "  %zu/%zu", actor->ended_count, actor->act_count);
    if (actor->state == ACTOR_QUEUED)
        buf_printf(out, "  waiting");
    else
        buf_printf(out, "  %.1fs", clock_seconds(age_ns));
    if (actor->state == ACTOR_STOPPING)
        buf_printf(out, "  stopping");
    else if (actor->timeout != NULL && actor->limit_ns > 0)
        buf_printf(out, " of %s", text_duration(actor->limit_ns).text);
    buf_printf(out, "%s\n", actor->worst != OUTCOME_SUCCESS ? "  failing" : "");
}

static void draw_actor(struct picture *picture, const struct actor *actor, int depth)
{
    size_t left = actor->active_count;
    const struct actor *act;

    picture->rows_left--;
    draw_row(picture, actor, depth);
    TAILQ_FOREACH (act, &actor->active, active_entry) {
        if (picture->rows_left == 0)
            break;
        draw_actor(picture, act, depth + 1);
        left--;
    }
    picture->hidden += left;
}

void report_draw(const struct actor *root, bool dry)
{
    const unsigned rows = console_rows();

    if (rows < 3 || root->state == ACTOR_ENDED)
        return;

    struct picture picture = {.rows_left = rows - 2, .now_ns = clock_now_ns()};
    buf_printf(&picture.lines, "%s\n", dry ? "Rehearsing:" : "Running:");
    draw_actor(&picture, root, 1);
    if (picture.hidden > 0)
        buf_printf(&picture.lines, "  and %zu more\n", picture.hidden);
    console_draw(buf_span(&picture.lines));
    buf_release(&picture.lines);
}
