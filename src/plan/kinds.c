/* kinds.c: the list of built-in actors, and those that need no pool. Runs in `mwpool run`. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/pass.h"
#include "plan/url.h"
#include "plan/value.h"

#define KINGPIN_PREFIX "kingpin.actors."
#define ACTS_OPTION                                                                                \
    {                                                                                              \
        "acts", TAKES_LIST, true, "the actors"                                                     \
    }
#define CONTEXTS_OPTION                                                                            \
    {                                                                                              \
        "contexts", TAKES_LIST | TAKES_STRING, false, "maps of {NAME} values, or a file of them"   \
    }

static const struct actor_kind *const kinds[] = {&kind_sync,  &kind_async, &kind_macro, &kind_note,
                                                 &kind_sleep, &kind_http,  &kind_call};

const struct actor_kind kind_sync = {
    .name = "group.Sync",
    .help = "Runs its acts in order, once for each context, and stops at the first failure.",
    .options = (const struct actor_option[]){ACTS_OPTION, CONTEXTS_OPTION, {0}},
};

static bool prepare_async(struct actor *actor, struct backends *backends UNUSED, bool dry UNUSED,
                          struct buf *why)
{
    if (json_integer_value(json_object_get(actor->options, "concurrency")) >= 0)
        return true;
    buf_printf(why, "concurrency cannot be negative; 0 is no limit");
    return false;
}

const struct actor_kind kind_async = {
    .name = "group.Async",
    .help = "Runs its acts side by side, once for each context. A failure stops no other act.",
    .options =
        (const struct actor_option[]){
            ACTS_OPTION,
            CONTEXTS_OPTION,
            {"concurrency", TAKES_INTEGER, false, "how many at a time; 0, the default, is all"},
            {0},
        },
    .prepare = prepare_async,
};

static bool prepare_macro(struct actor *actor, struct backends *backends UNUSED, bool dry UNUSED,
                          struct buf *why)
{
    const char *name = value_text(actor->options, "macro");

    if (name == NULL) {
        buf_printf(why, "the option macro names no file");
        return false;
    }
    char *shown = url_or_path_shown(name);

    if (actor->desc == NULL)
        actor->desc = xasprintf("Macro: %s", shown);
    free(shown);
    return true;
}

const struct actor_kind kind_macro = {
    .name = "misc.Macro",
    .help = "Runs another plan, which is loaded along with this one.",
    .options =
        (const struct actor_option[]){
            {"macro", TAKES_STRING, true, "a path, or an http or https URL"},
            {"tokens", TAKES_MAP, false, "%NAME% values for that plan and those below it"},
            {0},
        },
    .prepare = prepare_macro,
};

static bool prepare_note(struct actor *actor, struct backends *backends UNUSED, bool dry UNUSED,
                         struct buf *why UNUSED)
{
    if (actor->desc == NULL)
        actor->desc = xstrdup("Info Log");
    return true;
}

static void start_note(struct actor *actor)
{
    const char *message = value_text(actor->options, "message");

    pass_say(actor, LEVEL_INFO, "%s", message != NULL ? message : "None");
    pass_finish(actor, OUTCOME_SUCCESS);
}

const struct actor_kind kind_note = {
    .name = "misc.Note",
    .help = "Logs a message, in both passes.",
    .options = (const struct actor_option[]){{"message", TAKES_STRING, true, "the text"}, {0}},
    .prepare = prepare_note,
    .start = start_note,
};

static bool prepare_sleep(struct actor *actor, struct backends *backends UNUSED, bool dry UNUSED,
                          struct buf *why UNUSED)
{
    struct buf seconds = {0};

    value_print(&seconds, json_object_get(actor->options, "sleep"));
    if (actor->desc == NULL)
        actor->desc = xasprintf("Sleep %ss", buf_text(&seconds));
    buf_release(&seconds);
    return true;
}

static void start_sleep(struct actor *actor)
{
    const char *text = value_text(actor->options, "sleep");
    double seconds;

    if (!value_number(json_object_get(actor->options, "sleep"), &seconds))
        pass_fail(actor, OUTCOME_UNEXPECTED, "sleep is \"%.80s\", which is no number of seconds",
                  text != NULL ? text : "null");
    else if (pass_is_dry(actor) || seconds <= 0)
        pass_finish(actor, OUTCOME_SUCCESS);
    else
        pass_sleep(actor, seconds);
}

const struct actor_kind kind_sleep = {
    .name = "misc.Sleep",
    .help = "Waits, in the real pass.",
    .options =
        (const struct actor_option[]){
            {"sleep", TAKES_INTEGER | TAKES_DECIMAL | TAKES_STRING, true, "the seconds"},
            {0},
        },
    .prepare = prepare_sleep,
    .start = start_sleep,
};

const struct actor_kind *kind_named(const char *name)
{
    if (strncmp(name, KINGPIN_PREFIX, strlen(KINGPIN_PREFIX)) == 0)
        name += strlen(KINGPIN_PREFIX);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(name, kinds[i]->name) == 0)
            return kinds[i];
    }
    return &kind_hosted;
}

const char *kind_near(const char *name)
{
    struct suggestion best = {0};

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcasecmp(name, strchr(kinds[i]->name, '.') + 1) == 0)
            return kinds[i]->name;
        text_suggest(&best, name, kinds[i]->name);
    }
    return best.distance <= 2 ? best.name : NULL;
}

void kind_name_types(struct buf *out, unsigned types)
{
    static const json_type order[] = {JSON_STRING, JSON_INTEGER, JSON_REAL, JSON_ARRAY,
                                      JSON_OBJECT};

    for (size_t i = 0, named = 0; i < COUNT_OF(order); i++) {
        if (types & 1U << order[i])
            buf_printf(out, "%s%s", named++ > 0 ? " or " : "", value_type_names[order[i]]);
    }
}

void kind_explain(struct buf *out, const struct actor_kind *kind)
{
    buf_printf(out, "%s\n\n%s\n\nOptions:\n", kind->name, kind->help);
    for (const struct actor_option *option = kind->options; option->name != NULL; option++) {
        buf_printf(out, "  %-13s%s (", option->name, option->help);
        kind_name_types(out, option->types);
        buf_printf(out, "%s)\n", option->required ? "; required" : "");
    }
}
