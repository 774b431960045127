/* load.c: build the tree of actors from their definitions. Runs in `mwpool run`. */
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "plan/console.h"
#include "plan/loader.h"
#include "plan/url.h"
#include "plan/value.h"

enum {
    ACTORS_MAX = 200000,
    DEPTH_MAX = 64,
};

/* What an actor inherits. */
struct setting {
    json_t *tokens;
    const struct scope *contexts;
    unsigned depth;
};

static bool build(struct loader *loader, struct actor *actor, const json_t *definition,
                  struct setting setting);

static bool is_group(const struct actor *actor)
{
    return actor->kind == &kind_sync || actor->kind == &kind_async;
}

/* Leaves *filled alone if the definition lacks the key. */
static bool fill_key(struct loader *loader, const struct actor *actor, const json_t *definition,
                     const char *key, const struct scope *contexts, enum fill_step last_step,
                     json_t **filled)
{
    const json_t *value = json_object_get(definition, key);

    if (value != NULL)
        *filled = loader_fill(loader, actor, value, contexts, last_step);
    return value == NULL || *filled != NULL;
}

static bool fill_name(struct loader *loader, const struct actor *actor, const json_t *definition,
                      const char *key, const struct scope *contexts, enum fill_step last_step,
                      char **name)
{
    json_t *filled = NULL;
    bool done = fill_key(loader, actor, definition, key, contexts, last_step, &filled);

    if (filled != NULL)
        *name = xstrdup(json_string_value(filled));
    json_decref(filled);
    return done;
}

static bool read_condition(struct loader *loader, struct actor *actor, const json_t *condition)
{
    const enum truth truth = value_truth(condition);
    const char *text = json_string_value(condition);

    /* As in Kingpin, a name left in a group's condition is no fault. */
    if (is_group(actor) && text != NULL && strchr(text, '{') != NULL && !loader->loading->quiet) {
        struct buf place = {0};

        actor_place(&place, actor);
        console_say(LEVEL_WARNING, "%s: no enclosing context fills in its condition, so it runs",
                    buf_text(&place));
        buf_release(&place);
    }
    actor->skipped = truth == TRUTH_FALSE;
    return truth != TRUTH_EMPTY ||
           loader_refuse(loader, actor, "the condition is empty; write true or false");
}

/* A slip here must not hide failures. */
static bool read_warns(struct loader *loader, struct actor *actor, const json_t *warns)
{
    const enum truth truth = value_truth(warns);

    actor->warns = truth == TRUTH_TRUE;
    return warns == NULL || truth != TRUTH_UNKNOWN ||
           loader_refuse(loader, actor, "warn_on_failure is \"%.80s\"; write true or false",
                         json_string_value(warns));
}

static bool read_keys(struct loader *loader, struct actor *actor, const json_t *definition,
                      const struct scope *contexts)
{
    enum fill_step last = is_group(actor) ? FILL_DEFAULTS : FILL_ESCAPES;
    json_t *condition = NULL;
    json_t *warns = NULL;
    bool done =
        (actor->kind == &kind_hosted
             ? fill_name(loader, actor, definition, "desc", contexts, FILL_DEFAULTS,
                         &actor->written_desc)
             : fill_name(loader, actor, definition, "desc", contexts, last, &actor->desc)) &&
        fill_key(loader, actor, definition, "condition", contexts, last, &condition) &&
        fill_key(loader, actor, definition, "warn_on_failure", contexts, FILL_DEFAULTS, &warns) &&
        fill_key(loader, actor, definition, "timeout", contexts, FILL_DEFAULTS, &actor->timeout);

    done = done && read_condition(loader, actor, condition) && read_warns(loader, actor, warns);
    json_decref(condition);
    json_decref(warns);
    return done;
}

/* A hosted actor's constructor takes the last steps itself, unless it is a group. */
static bool read_options(struct loader *loader, struct actor *actor, const json_t *definition,
                         const struct scope *contexts)
{
    json_t *options = json_object_get(definition, "options");
    enum fill_step last = actor->kind == &kind_hosted ? FILL_DEFAULTS : FILL_ESCAPES;

    if (options == NULL)
        actor->options = json_object();
    else
        actor->options = is_group(actor) ? json_incref(options)
                                         : loader_fill(loader, actor, options, contexts, last);
    return actor->options != NULL &&
           (actor->kind == &kind_hosted || schema_check_options(loader, actor));
}

/* Here the inner value wins, as it does in Kingpin's _init_context. */
static bool gather_contexts(struct loader *loader, struct actor *actor, const struct scope *scope)
{
    const char *name;
    json_t *value;

    actor->contexts = json_object();
    for (; scope != NULL; scope = scope->outer) {
        json_object_foreach ((json_t *)scope->names, name, value) {
            if (!loader_spend(loader, actor, strlen(name)))
                return false;
        }
        json_object_update_missing(actor->contexts, (json_t *)scope->names);
    }
    return true;
}

static bool prepare(struct loader *loader, struct actor *actor)
{
    const struct loading *loading = loader->loading;
    const char *near = actor->kind == &kind_hosted ? kind_near(actor->class_name) : NULL;
    struct buf why = {0};
    bool ready = false;

    if (strchr(actor->class_name, '.') == NULL)
        buf_printf(&why, "an actor is named MODULE.Class, not \"%.80s\"", actor->class_name);
    else
        ready = actor->kind->prepare == NULL ||
                actor->kind->prepare(actor, loading->backends, loading->dry, &why);
    if (!ready && near != NULL)
        loader_refuse(loader, actor, "did you mean %s? %s", near, buf_text(&why));
    else if (!ready)
        loader_refuse(loader, actor, "%s", buf_text(&why));
    else if (actor->desc == NULL)
        actor->desc = actor->kind == &kind_hosted
                          ? xstrdup(actor->class_name)
                          : xasprintf("kingpin.actors.%s", actor->kind->name);
    buf_release(&why);
    return ready;
}

static bool build_acts(struct loader *loader, struct actor *group, struct setting setting,
                       size_t context)
{
    const json_t *acts = json_object_get(group->options, "acts");

    for (size_t i = 0; i < json_array_size(acts); i++) {
        struct actor *act = actor_create(group);

        act->position = i + 1;
        act->context = context;
        if (!build(loader, act, json_array_get(acts, i), setting))
            return false;
    }
    return true;
}

static bool build_for_contexts(struct loader *loader, struct actor *group, const json_t *list,
                               struct setting setting)
{
    const struct scope *outer = setting.contexts;
    bool built = json_is_array(list) ||
                 loader_refuse(loader, group, "the file of contexts must hold a list, not %s",
                               value_type_names[json_typeof(list)]);

    for (size_t i = 0; built && i < json_array_size(list); i++) {
        const json_t *written = json_array_get(list, i);

        if (!json_is_object(written))
            return loader_refuse(loader, group, "context %zu must be a map, not %s", i + 1,
                                 value_type_names[json_typeof(written)]);

        json_t *names = loader_fill(loader, group, written, outer, FILL_NAMES);
        const struct scope scope = {outer, names};
        setting.contexts = &scope;
        built = names != NULL && build_acts(loader, group, setting, i + 1);
        json_decref(names);
    }
    return built;
}

static bool build_group(struct loader *loader, struct actor *group, struct setting setting)
{
    const json_t *contexts = json_object_get(group->options, "contexts");

    if (json_array_size(contexts) > 0)
        return build_for_contexts(loader, group, contexts, setting);
    if (json_string_length(contexts) == 0)
        return build_acts(loader, group, setting, 0);

    json_t *name = loader_fill(loader, group, contexts, setting.contexts, FILL_DEFAULTS);
    json_t *list =
        name != NULL ? loader_read(loader, group, json_string_value(name), setting.tokens) : NULL;
    bool built = list != NULL && build_for_contexts(loader, group, list, setting);
    json_decref(list);
    json_decref(name);
    return built;
}

/* With other tokens it may yet come to an end; if not, the limit on depth stops it. */
static bool includes_itself(const struct actor *macro)
{
    for (const struct actor *outer = macro->parent; outer != NULL; outer = outer->parent) {
        if (outer->kind == &kind_macro &&
            json_equal(json_object_get(outer->options, "macro"),
                       json_object_get(macro->options, "macro")) &&
            json_equal(outer->tokens, macro->tokens))
            return true;
    }
    return false;
}

/* A macro with tokens of its own keeps a copy of all that it inherits. */
static bool add_own_tokens(struct loader *loader, struct actor *macro, json_t *inherited)
{
    json_t *own = json_object_get(macro->options, "tokens");
    const char *name;
    json_t *value;

    if (json_object_size(own) == 0)
        return true;
    json_object_foreach (inherited, name, value) {
        if (!loader_spend(loader, macro, strlen(name)))
            return false;
    }
    json_decref(macro->tokens);
    macro->tokens = json_copy(inherited);
    json_object_update(macro->tokens, own);
    return true;
}

static bool build_macro(struct loader *loader, struct actor *macro, struct setting setting)
{
    const char *name = value_text(macro->options, "macro");

    if (!add_own_tokens(loader, macro, setting.tokens))
        return false;
    if (includes_itself(macro)) {
        char *shown = url_or_path_shown(name);

        loader_refuse(loader, macro, "%s includes itself", shown);
        free(shown);
        return false;
    }

    json_t *root = loader_read(loader, macro, name, macro->tokens);
    if (root == NULL)
        return false;
    if (json_is_array(root))
        root = json_pack("{sss{so}}", "actor", kind_sync.name, "options", "acts", root);

    struct actor *act = actor_create(macro);
    bool built = schema_check_actor(loader, act, root) &&
                 build(loader, act, root, (struct setting){macro->tokens, NULL, setting.depth});
    json_decref(root);
    return built;
}

static bool build(struct loader *loader, struct actor *actor, const json_t *definition,
                  struct setting setting)
{
    if (++loader->actors > ACTORS_MAX)
        return loader_refuse(loader, actor, "the plan has more than %d actors", ACTORS_MAX);
    if (++setting.depth > DEPTH_MAX)
        return loader_refuse(loader, actor, "actors are nested more than %d deep", DEPTH_MAX);
    if (!fill_name(loader, actor, definition, "actor", setting.contexts, FILL_CHECK,
                   &actor->class_name))
        return false;
    actor->kind = kind_named(actor->class_name);
    actor->tokens = json_incref(setting.tokens);
    if (!read_keys(loader, actor, definition, setting.contexts) ||
        !read_options(loader, actor, definition, setting.contexts) ||
        (actor->kind == &kind_hosted && !gather_contexts(loader, actor, setting.contexts)) ||
        !prepare(loader, actor))
        return false;
    if (actor->kind == &kind_macro)
        return build_macro(loader, actor, setting);
    return !is_group(actor) || build_group(loader, actor, setting);
}

static json_t *environment_tokens(void)
{
    json_t *tokens = json_object();

    for (char **entry = environ; *entry != NULL; entry++) {
        const char *equals = strchr(*entry, '=');

        if (equals != NULL)
            json_object_setn_new_nocheck(tokens, *entry, (size_t)(equals - *entry),
                                         json_string_nocheck(equals + 1));
    }
    return tokens;
}

/* The script is itself a macro, but its name is no place for contexts. */
static bool build_script(struct loader *loader, struct actor *root, struct setting setting)
{
    root->kind = &kind_macro;
    root->class_name = xstrdup(kind_macro.name);
    root->desc = xstrdup("Kingpin");
    root->tokens = json_incref(setting.tokens);
    root->options =
        json_pack("{so}", "macro", json_string_nocheck(loader->loading->settings->script));
    return build_macro(loader, root, setting);
}

struct actor *load_plan(const struct loading *loading, struct buf *why)
{
    const json_t *definition = loading->settings->actor;
    const struct setting setting = {.tokens = environment_tokens()};
    struct loader loader = {loading, why, json_object()};
    struct actor *root = actor_create(NULL);
    bool built = definition == NULL ? build_script(&loader, root, setting)
                                    : schema_check_actor(&loader, root, definition) &&
                                          build(&loader, root, definition, setting);

    json_decref(loader.pasted);
    json_decref(setting.tokens);
    if (!built)
        actor_destroy(&root);
    return root;
}
