/* value.c: read and spell a plan's values. Runs in `mwpool run`. */
#include "plan/value.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/text.h"
#include "wire/pack.h"

/* With the no-break space, which comes along when a word is copied from a page. */
static const char *const blanks[] = {" ", "\t", "\n", "\v", "\f", "\r", "\xc2\xa0"};

static struct span trim(struct span word)
{
    for (size_t before = SIZE_MAX; word.size < before;) {
        before = word.size;
        for (size_t i = 0; i < COUNT_OF(blanks); i++) {
            const size_t size = strlen(blanks[i]);

            if (word.size >= size && memcmp(word.data, blanks[i], size) == 0)
                word = span_after(word, size);
            if (word.size >= size && memcmp(word.data + word.size - size, blanks[i], size) == 0)
                word.size -= size;
        }
    }
    return word;
}

/* Such as 00, -0.0, .0, 0e3, 0x0 and 0_0. */
static bool spells_zero(const char *word)
{
    word += *word == '+' || *word == '-';
    if (word[0] == '0' && word[1] != '\0' && strchr("xXoObB", word[1]) != NULL)
        return text_is_made_of(word + 2, "0_");

    const char *end = word + strspn(word, "0_");
    if (*end == '.')
        end += 1 + strspn(end + 1, "0_");
    if (memchr(word, '0', (size_t)(end - word)) == NULL)
        return false;
    if (*end != 'e' && *end != 'E')
        return *end == '\0';
    return text_is_made_of(end + 1 + (end[1] == '+' || end[1] == '-'), TEXT_DIGITS);
}

bool value_is_one_of(const char *word, const char *const *words)
{
    while (*words != NULL && strcasecmp(word, *words) != 0)
        words++;
    return *words != NULL;
}

enum truth value_truth_of_word(const char *word)
{
    static const char *const no[] = {"false", "f", "no", "n", "off", "none", "null", NULL};
    static const char *const yes[] = {"true", "t", "yes", "y", "on", "1", NULL};
    const struct span trimmed = trim(span_of(word));
    char *bare = xmemdup(trimmed.data, trimmed.size);
    enum truth truth = TRUTH_UNKNOWN;

    if (trimmed.size == 0)
        truth = TRUTH_EMPTY;
    else if (value_is_one_of(bare, no) || spells_zero(bare))
        truth = TRUTH_FALSE;
    else if (value_is_one_of(bare, yes))
        truth = TRUTH_TRUE;
    free(bare);
    return truth;
}

enum truth value_truth(const json_t *value)
{
    if (json_is_boolean(value))
        return json_is_true(value) ? TRUTH_TRUE : TRUTH_FALSE;
    return json_is_string(value) ? value_truth_of_word(json_string_value(value)) : TRUTH_UNKNOWN;
}

bool value_number(const json_t *value, double *number)
{
    const char *text = json_string_value(value);
    char *end;

    if (text == NULL) {
        *number = json_number_value(value);
        return json_is_number(value);
    }
    *number = strtod(text, &end);
    return end != text && end[strspn(end, " \t\r\n")] == '\0' && strpbrk(text, "xX") == NULL &&
           isfinite(*number);
}

const char *const value_type_names[] = {
    [JSON_OBJECT] = "a map",       [JSON_ARRAY] = "a list",   [JSON_STRING] = "a string",
    [JSON_INTEGER] = "an integer", [JSON_REAL] = "a decimal", [JSON_TRUE] = "a boolean",
    [JSON_FALSE] = "a boolean",    [JSON_NULL] = "null",
};

/* The fewest digits that read back the same, with an exponent only where Python uses one. */
static void print_real(struct buf *out, double number)
{
    char text[32];
    int decimals = -1;

    do {
        snprintf(text, sizeof(text), "%.*e", ++decimals, number);
    } while (decimals < DBL_DECIMAL_DIG - 1 && strtod(text, NULL) != number);

    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        buf_printf(out, "%s", text);
    else
        buf_printf(out, "%.*f", MAX(decimals - exponent, 1), number);
}

static void print_quoted(struct buf *out, const char *text)
{
    char quote = strchr(text, '\'') != NULL && strchr(text, '"') == NULL ? '"' : '\'';

    buf_append(out, &quote, 1);
    for (; *text != '\0'; text++) {
        if (*text == quote || *text == '\\')
            buf_printf(out, "\\%c", *text);
        else if (*text == '\n' || *text == '\r' || *text == '\t')
            buf_printf(out, "\\%c", *text == '\n' ? 'n' : *text == '\r' ? 'r' : 't');
        else if ((unsigned char)*text < ' ' || *text == 0x7f)
            buf_printf(out, "\\x%02x", *text);
        else
            buf_append(out, text, 1);
    }
    buf_append(out, &quote, 1);
}

static void print_item(struct buf *out, const json_t *value)
{
    if (json_is_string(value))
        print_quoted(out, json_string_value(value));
    else
        value_print(out, value);
}

static void print_list(struct buf *out, const json_t *list)
{
    buf_printf(out, "[");
    for (size_t i = 0; i < json_array_size(list); i++) {
        buf_printf(out, "%s", i > 0 ? ", " : "");
        print_item(out, json_array_get(list, i));
    }
    buf_printf(out, "]");
}

static void print_map(struct buf *out, const json_t *map)
{
    const char *separator = "";
    const char *key;
    json_t *value;

    buf_printf(out, "{");
    json_object_foreach ((json_t *)map, key, value) {
        buf_printf(out, "%s", separator);
        print_quoted(out, key);
        buf_printf(out, ": ");
        print_item(out, value);
        separator = ", ";
    }
    buf_printf(out, "}");
}

void value_print(struct buf *out, const json_t *value)
{
    if (json_is_string(value))
        buf_append(out, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        buf_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        print_real(out, json_real_value(value));
    else if (json_is_array(value))
        print_list(out, value);
    else if (json_is_object(value))
        print_map(out, value);
    else
        buf_printf(out, "%s",
                   json_is_true(value)    ? "True"
                   : json_is_false(value) ? "False"
                                          : "None");
}

void value_pack(struct buf *out, const json_t *value)
{
    const char *key;
    json_t *member;

    if (json_is_object(value)) {
        pack_map(out, json_object_size(value));
        json_object_foreach ((json_t *)value, key, member) {
            pack_text(out, key);
            value_pack(out, member);
        }
    } else if (json_is_array(value)) {
        pack_array(out, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            value_pack(out, json_array_get(value, i));
    } else if (json_is_integer(value)) {
        pack_int(out, json_integer_value(value));
    } else if (json_is_real(value)) {
        pack_double(out, json_real_value(value));
    } else if (json_is_boolean(value)) {
        pack_bool(out, json_is_true(value));
    } else {
        pack_text(out, json_string_value(value));
    }
}

const char *value_text(const json_t *map, const char *key)
{
    return json_string_value(json_object_get(map, key));
}
