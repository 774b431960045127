/* section.c: read a map into a struct, by the table. Runs in the supervisor. */
#include "base/text.h"
#include "config/settings.h"

enum {
    SHOWN_MAX = 80 /* bytes of a user's text in a message */
};

const struct setting *section_find(const struct section *section, const char *name)
{
    for (size_t i = 0; i < section->count; i++) {
        if (strcmp(section->settings[i].name, name) == 0)
            return &section->settings[i];
    }
    return NULL;
}

bool section_refuse_key(struct tree *tree, const struct node *key, const struct section *section,
                        const struct section *other)
{
    struct suggestion best = {0};

    for (size_t i = 0; sections[i] != NULL; i++) {
        if (section_find(sections[i], key->text) != NULL)
            return tree_refuse(tree, key->origin, "%s is a %s's setting; it belongs %s", key->text,
                               sections[i]->name, sections[i]->place);
    }
    for (size_t i = 0; i < section->count; i++)
        text_suggest(&best, key->text, section->settings[i].name);
    for (size_t i = 0; other != NULL && i < other->count; i++)
        text_suggest(&best, key->text, other->settings[i].name);
    return tree_refuse(tree, key->origin, "unknown setting \"%.*s\"; %s \"%s\"%s", SHOWN_MAX,
                       key->text, best.distance <= 3 ? "did you mean" : "the nearest is", best.name,
                       best.distance <= 3 ? "?" : "");
}

bool section_only_with(struct tree *tree, const struct node *map, const char *key, bool applies,
                       const char *condition)
{
    const struct node *node = node_find(map, key);

    return applies || node == NULL ||
           tree_refuse(tree, node->origin, "%s applies only to %s", key, condition);
}

bool reading_refuse(const struct reading *reading, const char *format, ...)
{
    const struct node *node = reading->node;
    va_list args;

    tree_refuse(reading->tree, node->origin, "%s: ", reading->setting->name);
    if (node->kind == NODE_SCALAR && node->text[0] != '\0')
        buf_printf(reading->tree->why, "\"%.*s\": ", SHOWN_MAX, node->text);
    va_start(args, format);
    buf_vprintf(reading->tree->why, format, args);
    va_end(args);
    return false;
}

bool reading_each(const struct reading *reading, bool (*read)(const struct reading *item))
{
    const struct node *node = reading->node;
    struct reading item = *reading;

    if (node_is_null(node))
        return true;
    if (reading->setting->type->shape == SHAPE_LIST && node->kind != NODE_LIST)
        return read(reading);
    if (reading->setting->type->shape == SHAPE_MAP && node->kind != NODE_MAP)
        return reading_refuse(reading, "expected a map, as in {NAME: VALUE}");
    for (item.node = node->first; item.node != NULL; item.node = item.node->next) {
        if (!read(&item))
            return false;
    }
    return true;
}

static bool read_setting(struct tree *tree, const struct setting *setting, const struct node *node,
                         char *object)
{
    struct reading reading = {tree, setting, node, object + setting->offset};

    if (setting->type->shape == SHAPE_PLAIN && reading_text(&reading) == NULL)
        return false;
    if (setting->mark_offset != 0)
        *(bool *)(object + setting->mark_offset) = true;
    return setting->type->read != NULL ? setting->type->read(&reading)
                                       : reading_each(&reading, setting->type->read_item);
}

bool section_read(struct tree *tree, const struct section *section, const struct node *map,
                  void *object)
{
    if (map->kind != NODE_MAP && !node_is_null(map))
        return tree_refuse(tree, map->origin, "expected a %s's settings, each as NAME: VALUE",
                           section->name);
    for (const struct node *item = map->first; item != NULL; item = item->next) {
        const struct setting *setting = section_find(section, item->key->text);

        if (setting == NULL)
            return section_refuse_key(tree, item->key, section, NULL);
        if (!read_setting(tree, setting, item, object))
            return false;
    }
    for (size_t i = 0; i < section->count; i++) {
        const struct setting *setting = &section->settings[i];

        if (setting->initial == NULL || node_find(map, setting->name) != NULL)
            continue;
        if (!read_setting(tree, setting,
                          node_create_scalar(tree, span_of(setting->initial), map->origin), object))
            return false;
    }
    return true;
}
