/* yaml_scalar.c: give a plain scalar its YAML 1.1 type, as PyYAML does. Runs in `mwpool run`. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/script.h"

static bool is_among(const char *text, const char *const *words)
{
    while (*words != NULL && strcmp(text, *words) != 0)
        words++;
    return *words != NULL;
}

#define IS_AMONG(text, ...) is_among(text, (const char *const[]){__VA_ARGS__, NULL})

static char *without_underscores(const char *text)
{
    char *copy = xstrdup(text);
    char *end = copy;

    for (; *text != '\0'; text++) {
        if (*text != '_')
            *end++ = *text;
    }
    *end = '\0';
    return copy;
}

static json_t *integer_of(const char *digits, int base, bool negative)
{
    char *bare = without_underscores(digits);

    errno = 0;
    long long number = strtoll(bare, NULL, base);
    bool fits = errno == 0;
    free(bare);
    return fits ? json_integer(negative ? -number : number) : NULL;
}

static double real_of(const char *digits)
{
    char *bare = without_underscores(digits);
    double number = strtod(bare, NULL);

    free(bare);
    return number;
}

/* From the point on: digits, and perhaps an exponent, which needs its sign. */
static bool is_fraction(const char *text)
{
    if (text[0] != '.')
        return false;
    text += 1 + strspn(text + 1, TEXT_DIGITS "_");
    return text[0] == '\0' ||
           ((text[0] == 'e' || text[0] == 'E') && (text[1] == '+' || text[1] == '-') &&
            text_is_made_of(text + 2, TEXT_DIGITS));
}

/* 1:30 and 1:30.5, in base sixty. `rest` is at the first colon. */
static json_t *sexagesimal(const char *text, const char *digits, const char *rest)
{
    double number = real_of(digits);

    while (rest[0] == ':') {
        size_t size = strspn(rest + 1, TEXT_DIGITS);

        if (size == 0 || size > 2 || (size == 2 && rest[1] > '5'))
            return json_string(text);
        number = 60 * number + (double)strtol(rest + 1, NULL, 10);
        rest += 1 + size;
    }

    double sign = text[0] == '-' ? -1 : 1;
    if (rest[0] == '\0' && digits[0] != '0')
        return number < 0x1p53 ? json_integer((json_int_t)(sign * number)) : NULL;
    if (is_fraction(rest) && strpbrk(rest, "eE") == NULL)
        return json_real(sign * (number + real_of(rest)));
    return json_string(text);
}

static json_t *number_or_string(const char *text)
{
    bool negative = text[0] == '-';
    const char *digits = text + (negative || text[0] == '+');
    const char *rest = digits + strspn(digits, TEXT_DIGITS "_");

    if (IS_AMONG(digits, ".inf", ".Inf", ".INF") || IS_AMONG(text, ".nan", ".NaN", ".NAN"))
        return NULL;
    if (text[0] == '.' && isdigit((unsigned char)text[1]) && is_fraction(text))
        return json_real(real_of(text));
    if (!isdigit((unsigned char)digits[0]))
        return json_string(text);
    if (strncmp(digits, "0x", 2) == 0 && text_is_made_of(digits + 2, TEXT_DIGITS "abcdefABCDEF_"))
        return integer_of(digits + 2, 16, negative);
    if (strncmp(digits, "0b", 2) == 0 && text_is_made_of(digits + 2, "01_"))
        return integer_of(digits + 2, 2, negative);
    if (digits[0] == '0' && text_is_made_of(digits, "01234567_"))
        return integer_of(digits, 8, negative);
    if (digits[0] != '0' && rest[0] == '\0')
        return integer_of(digits, 10, negative);
    if (rest[0] == ':')
        return sexagesimal(text, digits, rest);
    return is_fraction(rest) ? json_real(real_of(text)) : json_string(text);
}

json_t *script_resolve_scalar(const char *text)
{
    if (IS_AMONG(text, "", "~", "null", "Null", "NULL"))
        return json_null();
    if (IS_AMONG(text, "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"))
        return json_true();
    if (IS_AMONG(text, "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"))
        return json_false();
    return number_or_string(text);
}
