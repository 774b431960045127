/* actor.c: make, describe and free the tree of actors. Runs in `mwpool run`. */
#include "plan/actor.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/url.h"
#include "plan/value.h"

static const char *const outcome_names[] = {
    [OUTCOME_SUCCESS] = "success",
    [OUTCOME_RECOVERABLE] = "recoverable",
    [OUTCOME_UNEXPECTED] = "unexpected",
    [OUTCOME_UNRECOVERABLE] = "unrecoverable",
};

struct actor *actor_create(struct actor *parent)
{
    struct actor *actor = xcalloc(1, sizeof(*actor));

    actor->parent = parent;
    TAILQ_INIT(&actor->acts);
    TAILQ_INIT(&actor->active);
    if (parent != NULL) {
        TAILQ_INSERT_TAIL(&parent->acts, actor, sibling);
        parent->act_count++;
    }
    return actor;
}

void actor_destroy(struct actor **actorp)
{
    struct actor *actor = *actorp;

    if (actor == NULL)
        return;
    *actorp = NULL;
    for (struct actor *act = TAILQ_FIRST(&actor->acts), *next; act != NULL; act = next) {
        next = TAILQ_NEXT(act, sibling);
        actor_destroy(&act);
    }
    json_decref(actor->options);
    json_decref(actor->timeout);
    json_decref(actor->tokens);
    json_decref(actor->contexts);
    buf_release(&actor->inner);
    free(actor->class_name);
    free(actor->desc);
    free(actor->written_desc);
    free(actor);
}

void actor_place(struct buf *out, const struct actor *actor)
{
    const struct actor *parent = actor->parent;

    if (parent == NULL) {
        buf_printf(out, "the command line");
    } else if (parent->kind == &kind_macro) {
        char *name = url_or_path_shown(value_text(parent->options, "macro"));

        if (parent->parent != NULL) {
            actor_place(out, parent);
            buf_printf(out, " > ");
        }
        buf_printf(out, "%s", name);
        free(name);
    } else {
        actor_place(out, parent);
        buf_printf(out, "%s%zu", parent->position > 0 && parent->context == 0 ? "." : ", act ",
                   actor->position);
        if (actor->context > 0)
            buf_printf(out, " (context %zu)", actor->context);
    }
}

/* Returns the row's id, which the list owns. */
static const char *add_row(json_t *list, struct span desc, struct span class, const char *parent_id)
{
    struct buf text = {0};
    json_t *id = json_sprintf("%zu", json_array_size(list) + 1);

    text_repair(&text, desc);
    json_array_append_new(list, json_pack("{sossss%ss}", "id", id, "desc", buf_text(&text), "class",
                                          class.data, class.size, "parent_id", parent_id));
    buf_release(&text);
    return json_string_value(id);
}

/* Each act's `parent` counts from the hosted group itself, which is the list's last row. */
static void chart_inner_acts(json_t *list, const struct actor *group)
{
    const size_t group_id = json_array_size(list);
    struct span acts = items_of(buf_span(&group->inner));
    struct span act;

    while (read_value(&acts, &act)) {
        char *desc = url_text_shown(member_text(act, "desc"));
        char parent_id[24];

        snprintf(parent_id, sizeof(parent_id), "%zu",
                 group_id + (size_t)member_uint(act, "parent"));
        add_row(list, span_of(desc), member_text(act, "class"), parent_id);
        free(desc);
    }
}

void actor_chart(json_t *list, const struct actor *actor, const char *parent_id)
{
    const char *id = add_row(list, span_of(actor->desc),
                             span_of(strrchr(actor->class_name, '.') + 1), parent_id);
    const struct actor *act;

    if (actor->inner.size > 0)
        chart_inner_acts(list, actor);
    TAILQ_FOREACH (act, &actor->acts, sibling)
        actor_chart(list, act, id);
}

bool actor_read_limit(const json_t *timeout, int64_t *limit_ns)
{
    double seconds = 0;
    bool is_blank = json_is_string(timeout) && json_string_length(timeout) == 0;

    if (!is_blank && (!value_number(timeout, &seconds) || seconds < 0))
        return false;
    *limit_ns = (int64_t)(MIN(seconds, clock_seconds(BACKEND_LIMIT_NS)) * (double)SECOND);
    if (seconds > 0 && *limit_ns == 0)
        *limit_ns = 1;
    return true;
}

const char *outcome_name(enum outcome outcome)
{
    return outcome_names[outcome];
}

enum outcome outcome_named(struct span name, enum outcome otherwise)
{
    for (size_t i = OUTCOME_RECOVERABLE; i < COUNT_OF(outcome_names); i++) {
        if (span_is(name, outcome_names[i]))
            return (enum outcome)i;
    }
    return otherwise;
}
