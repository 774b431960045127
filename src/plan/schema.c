/* schema.c: check the keys and the options of a definition. Runs in `mwpool run`. */
#include "plan/schema.h"

#include "base/text.h"
#include "plan/value.h"

#define TYPE(type) (1U << (type))
#define SWITCH_TYPES (TYPE(JSON_TRUE) | TYPE(JSON_FALSE) | TYPE(JSON_STRING))

static const struct key {
    const char *name;
    unsigned types;
    const char *wanted;
} keys[] = {
    {"actor", TYPE(JSON_STRING), "a string"},
    {"desc", TYPE(JSON_STRING), "a string"},
    {"options", TYPE(JSON_OBJECT), "a map"},
    {"condition", SWITCH_TYPES, "a boolean or a string"},
    {"warn_on_failure", SWITCH_TYPES, "a boolean or a string"},
    {"timeout", TYPE(JSON_INTEGER) | TYPE(JSON_REAL) | TYPE(JSON_STRING), "a number or a string"},
};

/* YAML reads a bare {NAME} as a map with one key and no value. */
static void name_wrong_type(struct buf *why, const json_t *value)
{
    bool is_bare_name = json_object_size(value) == 1 &&
                        json_is_null(json_object_iter_value(json_object_iter((json_t *)value)));

    buf_printf(why, ", not %s%s", value_type_name(value),
               is_bare_name ? "; in YAML, quote a \"{NAME}\"" : "");
}

static bool check_key(const char *name, const json_t *value, struct buf *why)
{
    const char *nearest = NULL;

    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        if (strcmp(name, key->name) == 0) {
            if (key->types & TYPE(json_typeof(value)))
                return true;
            buf_printf(why, "%s must be %s", name, key->wanted);
            name_wrong_type(why, value);
            return false;
        }
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (strcasecmp(name, keys[i].name) == 0 ||
            text_distance(span_of(name), span_of(keys[i].name)) <= 2)
            nearest = keys[i].name;
    }
    buf_printf(why, "unknown key \"%.80s\"; ", name);
    if (nearest != NULL)
        buf_printf(why, "did you mean \"%s\"?", nearest);
    else
        buf_printf(why,
                   "an actor has actor, desc, options, condition, warn_on_failure and timeout");
    return false;
}

bool schema_check_actor(const json_t *definition, struct buf *why)
{
    const json_t *acts = json_object_get(json_object_get(definition, "options"), "acts");
    const char *name;
    json_t *value;

    if (!json_is_object(definition)) {
        buf_printf(why, "an actor must be a map, not %s", value_type_name(definition));
        return false;
    }
    json_object_foreach ((json_t *)definition, name, value) {
        if (!check_key(name, value, why))
            return false;
    }
    if (json_object_get(definition, "actor") == NULL)
        buf_printf(why, "the key actor is missing");
    else if (acts != NULL && !json_is_array(acts))
        buf_printf(why, "acts must be a list, not %s", value_type_name(acts));
    else
        return true;
    return false;
}

bool schema_check_options(const struct actor_kind *kind, const json_t *options, struct buf *why)
{
    for (const struct actor_option *option = kind->options; option->name != NULL; option++) {
        const json_t *value = json_object_get(options, option->name);

        if (value == NULL && option->required) {
            buf_printf(why, "%s needs the option %s", kind->name, option->name);
            return false;
        }
        if (value != NULL && !kind_takes(option->types, value)) {
            buf_printf(why, "the option %s must be ", option->name);
            kind_name_types(why, option->types);
            name_wrong_type(why, value);
            return false;
        }
    }
    return true;
}

bool schema_has_option(const struct actor_kind *kind, const char *name)
{
    const struct actor_option *option = kind->options;

    while (option->name != NULL && strcmp(option->name, name) != 0)
        option++;
    return option->name != NULL;
}
