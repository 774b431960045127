/* values.c: the types of value that belong to no one section. Runs in the supervisor. */
#include <errno.h>
#include <pwd.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"
#include "wire/message.h"
#include "wire/pack.h"

void strings_add(struct strings *strings, char *item)
{
    if ((strings->count & (strings->count - 1)) == 0) /* full at each power of two */
        strings->items = xreallocarray(strings->items, 2 * strings->count + 2, sizeof(char *));
    strings->items[strings->count++] = item;
    strings->items[strings->count] = NULL;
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
        return xasprintf("%s%s", home, text + 1);
    return paths_join(folder, text);
}

char *reading_path(const struct reading *reading)
{
    return path_from(reading->node->origin.folder, reading);
}

int reading_choice(const struct reading *reading, const char *const *words)
{
    for (int i = 0; words[i] != NULL; i++) {
        if (strcasecmp(reading->node->text, words[i]) == 0)
            return i;
    }
    reading_refuse(reading, "expected %s", reading->setting->type->name);
    return -1;
}

bool reading_check_method(const struct reading *reading, const char *name)
{
    if (name[0] != '\0' && strlen(name) <= METHOD_NAME_MAX && text_is_utf8(span_of(name)))
        return true;
    return reading_refuse(reading, "a method's name is 1 to %d bytes of UTF-8", METHOD_NAME_MAX);
}

static bool read_switch(const struct reading *reading)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    int choice = reading_choice(reading, words);

    *(bool *)reading->field = choice % 2 == 1;
    return choice >= 0;
}

static bool read_log_format(const struct reading *reading)
{
    int choice = reading_choice(reading, (const char *const[]){"text", "json", NULL});

    *(bool *)reading->field = choice == 1;
    return choice >= 0;
}

static bool read_log_level(const struct reading *reading)
{
    static const char *const words[] = {[LEVEL_DEBUG] = "debug",
                                        [LEVEL_INFO] = "info",
                                        [LEVEL_WARNING] = "warning",
                                        [LEVEL_ERROR] = "error",
                                        NULL};
    int choice = reading_choice(reading, words);

    *(uint8_t *)reading->field = (uint8_t)choice;
    return choice >= 0;
}

/* Stores a number in `field`, in the type's own form, and gives its magnitude for comparing. */
typedef const char *number_parser(const char *text, void *field, double *magnitude);

static bool read_bounded(const struct reading *reading, number_parser *parse)
{
    const struct setting *setting = reading->setting;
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

static bool read_count(const struct reading *reading)
{
    return read_bounded(reading, parse_count);
}

static bool read_duration(const struct reading *reading)
{
    return read_bounded(reading, parse_duration);
}

static bool read_size(const struct reading *reading)
{
    return read_bounded(reading, parse_size);
}

static bool read_rate(const struct reading *reading)
{
    return read_bounded(reading, parse_rate);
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
    char **path = reading->field;

    *path = path_from(reading->node->origin.anchor, reading);
    return *path != NULL;
}

static bool read_folder(const struct reading *reading)
{
    char **path = reading->field;
    struct stat folder;

    *path = reading_path(reading);
    if (*path == NULL)
        return false;
    if (stat(*path, &folder) != 0)
        return reading_refuse(reading, "%s: %s", *path, strerror(errno));
    return S_ISDIR(folder.st_mode) || reading_refuse(reading, "%s is not a folder", *path);
}

static bool read_glob(const struct reading *item)
{
    const char *glob = reading_text(item);

    if (glob == NULL || !reading_check_method(item, glob))
        return false;
    strings_add(item->field, xstrdup(glob));
    return true;
}

static bool read_globs(const struct reading *reading)
{
    const struct strings *globs = reading->field;

    return reading_each(reading, read_glob) &&
           (globs->count > 0 || reading_refuse(reading, "an empty list would serve nothing"));
}

static bool read_user(const struct reading *reading)
{
    const struct passwd *entry = getpwnam(reading->node->text);
    uint32_t number = 0;

    if (entry == NULL && units_parse_count(reading->node->text, &number) == NULL)
        entry = getpwuid(number);
    if (entry == NULL)
        return reading_refuse(reading, "there is no such user");
    *(struct config_user *)reading->field = (struct config_user){
        xstrdup(entry->pw_name), xstrdup(entry->pw_dir), entry->pw_uid, entry->pw_gid};
    return true;
}

const struct value_type type_bool = {"true or false", SHAPE_PLAIN, read_switch};
const struct value_type type_count = {"number", SHAPE_PLAIN, read_count};
const struct value_type type_duration = {"duration", SHAPE_PLAIN, read_duration};
const struct value_type type_size = {"size", SHAPE_PLAIN, read_size};
const struct value_type type_rate = {"number", SHAPE_PLAIN, read_rate};
const struct value_type type_workers = {"N or MIN..MAX", SHAPE_PLAIN, read_workers};
const struct value_type type_path = {"path", SHAPE_PLAIN, read_own_path};
const struct value_type type_folder = {"folder", SHAPE_PLAIN, read_folder};
const struct value_type type_globs = {"list of globs", SHAPE_LIST, read_globs};
const struct value_type type_log_format = {"text or json", SHAPE_PLAIN, read_log_format};
const struct value_type type_log_level = {"debug, info, warning or error", SHAPE_PLAIN,
                                          read_log_level};
const struct value_type type_user = {"user", SHAPE_PLAIN, read_user};
