/* values.c: the types of value that belong to no one section. Runs in the supervisor. */
#include <errno.h>
#include <pwd.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"
#include "wire/message.h"
#include "wire/pack.h"

void strings_add(struct tree *tree, struct strings *strings, const char *item)
{
    if ((strings->count & (strings->count - 1)) == 0) { /* full at each power of two */
        char **items = tree_allocate(tree, (2 * strings->count + 2) * sizeof(*items));

        for (size_t i = 0; i < strings->count; i++)
            items[i] = strings->items[i];
        strings->items = items;
    }
    strings->items[strings->count++] = tree_copy(tree, span_of(item));
}

bool strings_have(const struct strings *strings, const char *item)
{
    for (size_t i = 0; i < strings->count; i++) {
        if (strcmp(strings->items[i], item) == 0)
            return true;
    }
    return false;
}

void strings_pack(struct buf *out, const char *key, const struct strings *strings)
{
    pack_text(out, key);
    pack_array(out, strings->count);
    for (size_t i = 0; i < strings->count; i++)
        pack_text(out, strings->items[i]);
}

const char *reading_text(const struct reading *reading)
{
    const struct node *node = reading->node;

    if (node->kind != NODE_SCALAR)
        reading_refuse(reading, "expected one value, not a %s",
                       node->kind == NODE_MAP ? "map" : "list");
    else if (node_is_null(node) || node->text[0] == '\0')
        reading_refuse(reading, "the value is missing");
    else
        return node->text;
    return NULL;
}

static char *path_from(const char *folder, const struct reading *reading)
{
    const char *text = reading_text(reading);
    const char *home = getenv("HOME");

    if (text == NULL)
        return NULL;
    if (strncmp(text, "~/", 2) == 0 && home != NULL && home[0] == '/')
        return tree_own(reading->tree, xasprintf("%s%s", home, text + 1));
    return tree_own(reading->tree, paths_join(folder, text));
}

char *reading_path(const struct reading *reading)
{
    return path_from(reading->node->origin.folder, reading);
}

char *reading_own_path(const struct reading *reading)
{
    return path_from(reading->node->origin.anchor, reading);
}

struct span reading_file(const struct reading *reading, size_t limit,
                         const char *(*read)(const char *path, size_t limit, struct buf *bytes))
{
    struct buf bytes = {0};
    const char *path = reading_path(reading);
    const char *problem = read(path, limit, &bytes);

    if (problem == NULL)
        return tree_take(reading->tree, &bytes);
    reading_refuse(reading, "cannot read %s: %s", path, problem);
    buf_release(&bytes);
    return (struct span){0};
}

bool reading_check_method(const struct reading *reading, const char *name)
{
    if (name[0] != '\0' && strlen(name) <= METHOD_NAME_MAX && text_is_utf8(span_of(name)))
        return true;
    return reading_refuse(reading, "a method's name is 1 to %d bytes of UTF-8", METHOD_NAME_MAX);
}

/* Stores the word's index in one byte, which for a choice of two may be a bool. */
static bool read_choice(const struct reading *reading)
{
    const struct value_type *type = reading->setting->type;

    for (uint8_t i = 0; type->words[i] != NULL; i++) {
        if (strcasecmp(reading->node->text, type->words[i]) == 0) {
            *(uint8_t *)reading->field = type == &type_bool ? i % 2 : i;
            return true;
        }
    }
    return reading_refuse(reading, "expected %s", type->name);
}

static bool read_bounded(const struct reading *reading)
{
    const struct setting *setting = reading->setting;
    number_parser *parse = setting->type->parse;
    double least = 0;
    double most = 0;
    double value = 0;

    (void)parse(setting->least, reading->field, &least);
    (void)parse(setting->most, reading->field, &most);
    const char *problem = parse(reading->node->text, reading->field, &value);
    if (problem != NULL)
        return reading_refuse(reading, "%s", problem);
    if ((value >= least && value <= most) || (value == 0 && setting->zero_is_off))
        return true;
    return reading_refuse(reading, "it must be from %s to %s%s", setting->least, setting->most,
                          setting->zero_is_off ? ", or 0 for off" : "");
}

static const char *parse_count(const char *text, void *field, double *magnitude)
{
    const char *problem = units_parse_count(text, field);

    *magnitude = *(uint32_t *)field;
    return problem;
}

static const char *parse_duration(const char *text, void *field, double *magnitude)
{
    const char *problem = units_parse_duration(text, field);

    *magnitude = (double)*(int64_t *)field;
    return problem;
}

static const char *parse_size(const char *text, void *field, double *magnitude)
{
    const char *problem = units_parse_size(text, field);

    *magnitude = (double)*(uint64_t *)field;
    return problem;
}

static const char *parse_rate(const char *text, void *field, double *magnitude)
{
    char *end = NULL;

    *magnitude = *(double *)field = strtod(text, &end);
    return end == text || *end != '\0' ? "expected a number, such as 5 or 0.5" : NULL;
}

static bool read_workers(const struct reading *reading)
{
    struct worker_range *range = reading->field;
    const char *problem = units_parse_range(reading->node->text, &range->min, &range->max);

    if (problem != NULL)
        return reading_refuse(reading, "%s", problem);
    return (range->min >= 1 && range->max <= CONFIG_WORKERS_MAX) ||
           reading_refuse(reading, "it must be from 1 to %d", CONFIG_WORKERS_MAX);
}

static bool read_own_path(const struct reading *reading)
{
    *(char **)reading->field = reading_own_path(reading);
    return true;
}

static bool read_folder(const struct reading *reading)
{
    char **path = reading->field;
    struct stat folder;

    *path = reading_path(reading);
    if (stat(*path, &folder) != 0)
        return reading_refuse(reading, "%s: %s", *path, strerror(errno));
    return S_ISDIR(folder.st_mode) || reading_refuse(reading, "%s is not a folder", *path);
}

static bool read_glob(const struct reading *item)
{
    const char *glob = reading_text(item);

    if (glob == NULL || !reading_check_method(item, glob))
        return false;
    strings_add(item->tree, item->field, glob);
    return true;
}

static bool read_globs(const struct reading *reading)
{
    const struct strings *globs = reading->field;

    return reading_each(reading, read_glob) &&
           (globs->count > 0 || reading_refuse(reading, "an empty list would serve nothing"));
}

static void take_user(struct tree *tree, struct config_user *user, const struct passwd *entry)
{
    user->name = tree_copy(tree, span_of(entry->pw_name));
    user->home = tree_copy(tree, span_of(entry->pw_dir));
    user->uid = entry->pw_uid;
    user->gid = entry->pw_gid;
}

static bool read_user(const struct reading *reading)
{
    const struct passwd *entry = getpwnam(reading->node->text);
    uint32_t number = 0;

    if (entry == NULL && units_parse_count(reading->node->text, &number) == NULL)
        entry = getpwuid(number);
    if (entry == NULL)
        return reading_refuse(reading, "there is no such user");
    take_user(reading->tree, reading->field, entry);
    return true;
}

bool user_complete(struct tree *tree, struct config_user *user)
{
    if (!user->has_group)
        return true;
    if (user->name == NULL) {
        const struct passwd *entry = getpwuid(geteuid());

        if (entry == NULL)
            return tree_refuse(tree, node_find(tree->root, "user_group")->origin,
                               "a group needs a user, and this one has no name");
        take_user(tree, user, entry);
    }
    user->gid = user->group;
    return true;
}

static const char *const switches[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
static const char *const log_formats[] = {"text", "json", NULL};
static const char *const error_forms[] = {"map", "text", NULL};
static const char *const interfaces[] = {
    [INTERFACE_AUTO] = "auto", [INTERFACE_WSGI] = "wsgi", [INTERFACE_ASGI] = "asgi", NULL};
static const char *const auths[] = {
    [AUTH_NONE] = "none", [AUTH_CURVE] = "curve", [AUTH_TOKEN] = "token", NULL};

const struct value_type type_bool = {"true or false", SHAPE_PLAIN, read_choice, .words = switches};
const struct value_type type_count = {"number", SHAPE_PLAIN, read_bounded, .parse = parse_count};
const struct value_type type_duration = {"duration", SHAPE_PLAIN, read_bounded,
                                         .parse = parse_duration};
const struct value_type type_size = {"size", SHAPE_PLAIN, read_bounded, .parse = parse_size};
const struct value_type type_rate = {"number", SHAPE_PLAIN, read_bounded, .parse = parse_rate};
const struct value_type type_workers = {"N or MIN..MAX", SHAPE_PLAIN, read_workers};
const struct value_type type_path = {"path", SHAPE_PLAIN, read_own_path};
const struct value_type type_folder = {"folder", SHAPE_PLAIN, read_folder};
const struct value_type type_globs = {"list of globs", SHAPE_LIST, read_globs};
const struct value_type type_log_format = {"text or json", SHAPE_PLAIN, read_choice,
                                           .words = log_formats};
const struct value_type type_log_level = {"debug, info, warning or error", SHAPE_PLAIN, read_choice,
                                          .words = log_level_names};
const struct value_type type_errors = {"map or text", SHAPE_PLAIN, read_choice,
                                       .words = error_forms};
const struct value_type type_auth = {"none, curve or token", SHAPE_PLAIN, read_choice,
                                     .words = auths};
const struct value_type type_interface = {"auto, wsgi or asgi", SHAPE_PLAIN, read_choice,
                                          .words = interfaces};
const struct value_type type_user = {"user", SHAPE_PLAIN, read_user};
