/* schema.c: check the keys and the options of a definition. Runs in `mwpool run`. */
#include "base/text.h"
#include "plan/loader.h"
#include "plan/value.h"

/* Here `help` says what a key takes. */
static const struct actor_option keys[] = {
    {"actor", TAKES_STRING, true, "a string"},
    {"desc", TAKES_STRING, false, "a string"},
    {"options", TAKES_MAP, false, "a map"},
    {"condition", TAKES_BOOLEAN | TAKES_STRING, false, "a boolean or a string"},
    {"warn_on_failure", TAKES_BOOLEAN | TAKES_STRING, false, "a boolean or a string"},
    {"timeout", TAKES_INTEGER | TAKES_DECIMAL | TAKES_STRING, false, "a number or a string"},
    {0},
};

static const struct actor_option *find(const struct actor_option *option, const char *name)
{
    while (option->name != NULL && strcmp(option->name, name) != 0)
        option++;
    return option->name != NULL ? option : NULL;
}

static bool takes(const struct actor_option *option, const json_t *value)
{
    return (option->types & 1U << json_typeof(value)) != 0;
}

/* Ends a refusal. YAML reads a bare {NAME} as a map with one key and no value. */
static bool name_wrong_type(struct loader *loader, const json_t *value)
{
    bool is_bare_name = json_object_size(value) == 1 &&
                        json_is_null(json_object_iter_value(json_object_iter((json_t *)value)));

    buf_printf(loader->why, ", not %s%s", value_type_names[json_typeof(value)],
               is_bare_name ? "; in YAML, quote a \"{NAME}\"" : "");
    return false;
}

static bool check_key(struct loader *loader, const struct actor *place, const char *name,
                      const json_t *value)
{
    const struct actor_option *key = find(keys, name);
    struct suggestion best = {0};

    if (key != NULL && takes(key, value))
        return true;
    if (key != NULL) {
        loader_refuse(loader, place, "%s must be %s", name, key->help);
        return name_wrong_type(loader, value);
    }
    for (key = keys; key->name != NULL; key++)
        text_suggest(&best, name, key->name);
    if (best.distance <= 2)
        return loader_refuse(loader, place, "unknown key \"%.80s\"; did you mean \"%s\"?", name,
                             best.name);
    return loader_refuse(loader, place,
                         "unknown key \"%.80s\"; an actor has actor, desc, options, condition, "
                         "warn_on_failure and timeout",
                         name);
}

bool schema_check_actor(struct loader *loader, struct actor *place, const json_t *definition)
{
    const json_t *acts = json_object_get(json_object_get(definition, "options"), "acts");
    const char *name;
    json_t *value;

    if (!json_is_object(definition))
        return loader_refuse(loader, place, "an actor must be a map, not %s",
                             value_type_names[json_typeof(definition)]);
    json_object_foreach ((json_t *)definition, name, value) {
        if (!check_key(loader, place, name, value))
            return false;
    }
    if (json_object_get(definition, "actor") == NULL)
        return loader_refuse(loader, place, "the key actor is missing");
    if (acts != NULL && !json_is_array(acts))
        return loader_refuse(loader, place, "acts must be a list, not %s",
                             value_type_names[json_typeof(acts)]);
    for (size_t i = 0; i < json_array_size(acts); i++) {
        struct actor inner = {.parent = place, .position = i + 1};

        if (!loader_spend(loader, &inner, 0) ||
            !schema_check_actor(loader, &inner, json_array_get(acts, i)))
            return false;
    }
    return true;
}

static bool refuse_option(struct loader *loader, const struct actor *actor, const char *name)
{
    const struct actor_option *options = actor->kind->options;
    struct suggestion best = {0};

    loader_refuse(loader, actor, "%s has no option \"%.80s\"; ", actor->kind->name, name);
    if (find(keys, name) != NULL) {
        buf_printf(loader->why, "that is a key of the actor, and goes beside options");
        return false;
    }
    for (const struct actor_option *option = options; option->name != NULL; option++)
        text_suggest(&best, name, option->name);
    buf_printf(loader->why, "did you mean \"%s\"?", best.name);
    for (size_t i = 0; best.distance > 2 && options[i].name != NULL; i++)
        buf_printf(loader->why, "%s%s", i == 0 ? " It has " : ", ", options[i].name);
    return false;
}

bool schema_check_options(struct loader *loader, const struct actor *actor)
{
    for (void *at = json_object_iter(actor->options); at != NULL;
         at = json_object_iter_next(actor->options, at)) {
        if (find(actor->kind->options, json_object_iter_key(at)) == NULL)
            return refuse_option(loader, actor, json_object_iter_key(at));
    }
    for (const struct actor_option *option = actor->kind->options; option->name != NULL; option++) {
        const json_t *value = json_object_get(actor->options, option->name);

        if (value == NULL && option->required)
            return loader_refuse(loader, actor, "%s needs the option %s", actor->kind->name,
                                 option->name);
        if (value != NULL && !json_is_null(value) && !takes(option, value)) {
            loader_refuse(loader, actor, "the option %s must be ", option->name);
            kind_name_types(loader->why, option->types);
            return name_wrong_type(loader, value);
        }
    }
    return true;
}
