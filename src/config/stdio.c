/* stdio.c: read a pool's `stdio`: the warm program and its methods. Runs in the supervisor. */
#include <argz.h>

#include "base/words.h"
#include "config/settings.h"

#define EXAMPLE "{command: node app.js, methods: [add, echo]}"
#define BLANKS " \t\r\n"

static bool read_stdio(const struct reading *reading)
{
    const struct config_stdio *stdio = reading->field;

    if (reading->node->kind != NODE_MAP)
        return reading_refuse(reading, "expected a map, as in " EXAMPLE);
    if (!section_read(reading->tree, &section_stdio, reading->node, reading->field))
        return false;
    if (stdio->command.count == 0 || stdio->methods.count == 0)
        return reading_refuse(reading, "it needs %s, as in " EXAMPLE,
                              stdio->command.count == 0 ? "a command" : "methods");
    return true;
}

static bool read_word(const struct reading *item)
{
    if (item->node->kind != NODE_SCALAR)
        return reading_refuse(item, "each word must be text; put it in quotes");
    strings_add(item->tree, item->field, item->node->text);
    return true;
}

static bool read_command(const struct reading *reading)
{
    if (reading->node->kind == NODE_LIST)
        return reading_each(reading, read_word);
    if (reading_text(reading) == NULL)
        return false;

    struct buf words = {0};
    const char *problem = words_split(&words, span_of(reading->node->text));
    for (const char *word = NULL;
         problem == NULL && (word = argz_next(words.data, words.size, word)) != NULL;)
        strings_add(reading->tree, reading->field, word);
    buf_release(&words);
    return problem == NULL || reading_refuse(reading, "%s", problem);
}

static bool add_name(const struct reading *item, struct span text)
{
    const struct strings *names = item->field;

    while (text.size > 0 && strchr(BLANKS, text.data[text.size - 1]) != NULL)
        text.size--;

    const char *name = tree_copy(item->tree, text);
    name += strspn(name, BLANKS);
    if (!reading_check_method(item, name))
        return false;
    if (strpbrk(name, BLANKS ";") != NULL)
        return reading_refuse(item, "put a comma between two names");
    if (strings_have(names, name))
        return reading_refuse(item, "\"%.80s\" is given twice", name);
    strings_add(item->tree, item->field, name);
    return true;
}

/* As in the flag, one item may hold several names. */
static bool read_names(const struct reading *item)
{
    const char *rest = reading_text(item);

    while (rest != NULL) {
        const char *end = strchrnul(rest, ',');

        if (!add_name(item, (struct span){rest, (size_t)(end - rest)}))
            return false;
        if (*end == '\0')
            return true;
        rest = end + 1;
    }
    return false;
}

const struct value_type type_stdio = {"map", SHAPE_MAP, read_stdio};
const struct value_type type_command = {"text, or a list of words", SHAPE_LIST, read_command};
const struct value_type type_method_names = {"list", SHAPE_LIST, .read_item = read_names};
