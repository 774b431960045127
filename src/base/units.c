/* units.c: read durations, sizes and counts, in whole numbers so that no locale or rounding
 * changes them. */
#include "base/units.h"

#include <stdbool.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/util.h"

#define BLANKS " \t"
#define DAY (86400 * SECOND)

struct unit {
    const char *name;
    uint64_t factor;
};

struct quantity {
    const struct unit *units; /* ends with a NULL name */
    uint64_t limit;
    const char *expected;
    const char *too_large;
    const char *too_fine;
};

static const struct unit time_units[] = {
    {"", SECOND},       {"us", MICROSECOND},  {"ms", MILLISECOND},  {"s", SECOND}, {"sec", SECOND},
    {"m", 60 * SECOND}, {"min", 60 * SECOND}, {"h", 3600 * SECOND}, {"d", DAY},    {NULL, 0},
};

static const struct unit size_units[] = {
    {"", 1},
    {"B", 1},
    {"K", 1ULL << 10},
    {"KB", 1ULL << 10},
    {"KiB", 1ULL << 10},
    {"M", 1ULL << 20},
    {"MB", 1ULL << 20},
    {"MiB", 1ULL << 20},
    {"G", 1ULL << 30},
    {"GB", 1ULL << 30},
    {"GiB", 1ULL << 30},
    {"T", 1ULL << 40},
    {"TB", 1ULL << 40},
    {"TiB", 1ULL << 40},
    {NULL, 0},
};

static const struct quantity duration = {
    .units = time_units,
    .limit = 3650 * DAY,
    .expected = "expected a duration such as 250ms, 1.5s, 2m, 1h or 7d, or a number of seconds",
    .too_large = "the longest duration is 3650d",
    .too_fine = "that is less than a nanosecond",
};

static const struct quantity size = {
    .units = size_units,
    .limit = 1ULL << 50,
    .expected = "expected a size such as 64K, 16M or 1G, or a number of bytes",
    .too_large = "the largest size is 1024T",
    .too_fine = "that is less than a byte",
};

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

/* False if the value is over `limit`. */
static bool read_digits(const char *digits, size_t count, uint64_t limit, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < count; i++) {
        *value = *value * 10 + (uint64_t)(digits[i] - '0');
        if (*value > limit)
            return false;
    }
    return true;
}

/* `factor` times the digits after a point, rounded down. */
static uint64_t scale_fraction(const char *digits, size_t count, uint64_t factor)
{
    uint64_t value = 0;

    while (count > 0)
        value = (value + (uint64_t)(digits[--count] - '0') * factor) / 10;
    return value;
}

static const struct unit *find_unit(const struct unit *units, const char *text)
{
    text += strspn(text, BLANKS);

    size_t length = strcspn(text, BLANKS);
    if (text[length + strspn(text + length, BLANKS)] != '\0')
        return NULL;
    for (const struct unit *unit = units; unit->name != NULL; unit++)
        if (strlen(unit->name) == length && strncasecmp(unit->name, text, length) == 0)
            return unit;
    return NULL;
}

static const char *parse_quantity(const struct quantity *quantity, const char *text,
                                  uint64_t *result)
{
    const char *whole = text + strspn(text, BLANKS);
    size_t whole_count = count_digits(whole);
    const char *fraction = whole + whole_count + (whole[whole_count] == '.');
    size_t fraction_count = count_digits(fraction);
    const struct unit *unit = find_unit(quantity->units, fraction + fraction_count);
    uint64_t value = 0;

    if (*whole == '-')
        return "it cannot be negative";
    if (whole_count + fraction_count == 0 || unit == NULL)
        return quantity->expected;
    if (!read_digits(whole, whole_count, quantity->limit / unit->factor, &value))
        return quantity->too_large;
    value = value * unit->factor + scale_fraction(fraction, fraction_count, unit->factor);
    if (value > quantity->limit)
        return quantity->too_large;
    /* 0 often means "no limit", so nothing else may round to it. */
    if (value == 0 && strspn(fraction, "0") < fraction_count)
        return quantity->too_fine;
    *result = value;
    return NULL;
}

const char *units_parse_duration(const char *text, int64_t *span_ns)
{
    uint64_t value = 0;
    const char *problem = parse_quantity(&duration, text, &value);

    if (problem == NULL)
        *span_ns = (int64_t)value;
    return problem;
}

const char *units_parse_size(const char *text, uint64_t *bytes)
{
    return parse_quantity(&size, text, bytes);
}

/* The text after the number and its blanks, or NULL if there is no number that fits. */
static const char *take_count(const char *text, uint32_t *count)
{
    const char *digits = text + strspn(text, BLANKS);
    size_t length = count_digits(digits);
    uint64_t value = 0;

    if (length == 0 || !read_digits(digits, length, UINT32_MAX, &value))
        return NULL;
    *count = (uint32_t)value;
    return digits + length + strspn(digits + length, BLANKS);
}

const char *units_parse_count(const char *text, uint32_t *count)
{
    const char *rest = take_count(text, count);

    return rest == NULL || *rest != '\0' ? "expected a whole number from 0 to 4294967295" : NULL;
}

const char *units_parse_range(const char *text, uint32_t *low, uint32_t *high)
{
    const char *rest = take_count(text, low);

    if (rest != NULL && strncmp(rest, "..", 2) == 0)
        rest = take_count(rest + 2, high);
    else if (rest != NULL)
        *high = *low;
    if (rest == NULL || *rest != '\0')
        return "expected a whole number, or a range such as 2..16";
    return *low > *high ? "the range's first number is over its second" : NULL;
}
