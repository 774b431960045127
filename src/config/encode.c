/* encode.c: turn a pool's `config` into MessagePack, typing plain scalars by YAML 1.2's core
 * schema, in any letter case. Runs in the supervisor. */
#include <errno.h>
#include <math.h>
#include <strings.h>

#include "base/text.h"
#include "config/settings.h"
#include "wire/pack.h"

static bool encode_integer(const struct reading *reading, const char *digits, int base)
{
    errno = 0;
    if (digits[0] == '-')
        pack_int(reading->field, strtoll(digits, NULL, base));
    else
        pack_uint(reading->field, strtoull(digits, NULL, base));
    return errno != ERANGE ||
           reading_refuse(reading, "it does not fit in 64 bits; put it in quotes to make it text");
}

static bool parse_float(const char *text, const char *magnitude, double *value)
{
    char *end = NULL;

    if (strcasecmp(magnitude, ".inf") == 0 || strcasecmp(text, ".nan") == 0) {
        *value = copysign(strtod(magnitude + 1, NULL), text[0] == '-' ? -1 : 1);
        return true;
    }
    *value = strtod(text, &end);
    return text_is_made_of(text, TEXT_DIGITS "+-.eE") && *end == '\0';
}

static bool encode_plain(const struct reading *reading)
{
    const char *text = reading->node->text;
    const char *magnitude = text + (text[0] == '-' || text[0] == '+');
    double number = 0;

    if (text_is_made_of(magnitude, TEXT_DIGITS) && magnitude[0] == '0' && magnitude[1] != '\0')
        return reading_refuse(reading, "a leading 0 is ambiguous; put it in quotes, drop the 0, "
                                       "or write octal as 0o755");
    if (text_is_made_of(magnitude, TEXT_DIGITS))
        return encode_integer(reading, text, 10);
    if (strncmp(text, "0o", 2) == 0 && text_is_made_of(text + 2, "01234567"))
        return encode_integer(reading, text + 2, 8);
    if (strncmp(text, "0x", 2) == 0 && text_is_made_of(text + 2, TEXT_DIGITS "abcdefABCDEF"))
        return encode_integer(reading, text + 2, 16);

    if (node_is_null(reading->node))
        pack_nil(reading->field);
    else if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        pack_bool(reading->field, strcasecmp(text, "true") == 0);
    else if (parse_float(text, magnitude, &number))
        pack_double(reading->field, number);
    else
        pack_text(reading->field, text);
    return true;
}

static bool encode(const struct reading *reading)
{
    const struct node *node = reading->node;
    struct reading item = *reading;

    if (node->kind == NODE_SCALAR && !node->quoted)
        return encode_plain(reading);
    if (node->kind == NODE_SCALAR)
        pack_text(reading->field, node->text);
    else if (node->kind == NODE_LIST)
        pack_array(reading->field, node->count);
    else
        pack_map(reading->field, node->count);
    for (item.node = node->first; item.node != NULL; item.node = item.node->next) {
        if (node->kind == NODE_MAP)
            pack_text(reading->field, item.node->key->text);
        if (!encode(&item))
            return false;
    }
    return true;
}

static bool read_any(const struct reading *reading)
{
    struct buf out = {0};
    const bool ok = encode(&(struct reading){reading->tree, reading->setting, reading->node, &out});

    *(struct span *)reading->field = tree_take(reading->tree, &out);
    return ok;
}

const struct value_type type_any = {"any YAML", SHAPE_ANY, read_any};
