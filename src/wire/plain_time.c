/* plain_time.c: spell numpy's dates and durations in ISO 8601. An array may hold millions, with
 * years that no struct tm does, so this uses neither gmtime nor printf. */
#include "wire/pack.h"
#include "wire/speller.h"

/* How far a date is spelled. */
enum precision {
    YEARS,
    MONTHS,
    DAYS,
    HOURS,
    MINUTES,
    SECONDS,
};

enum {
    DAYS_PER_WEEK = 7,
    DAYS_PER_ERA = 146097,    /* of 400 years, after which the calendar repeats */
    DAYS_BEFORE_1970 = 719468 /* from 1 March of the year 0 */
};

struct time_unit {
    const char *name;
    enum precision precision;
    char designator;        /* in a duration */
    unsigned digits;        /* after a second's point */
    int64_t ticks_a_second; /* 1 for the units that are no fraction of one */
};

static const struct time_unit units[] = {
    {"Y", YEARS, 'Y', 0, 1},
    {"M", MONTHS, 'M', 0, 1},
    {"W", DAYS, 'W', 0, 1},
    {"D", DAYS, 'D', 0, 1},
    {"h", HOURS, 'H', 0, 1},
    {"m", MINUTES, 'M', 0, 1},
    {"s", SECONDS, 'S', 0, 1},
    {"ms", SECONDS, 'S', 3, 1000},
    {"us", SECONDS, 'S', 6, 1000000},
    {"ns", SECONDS, 'S', 9, 1000000000},
    {"ps", SECONDS, 'S', 12, 1000000000000},
    {"fs", SECONDS, 'S', 15, 1000000000000000},
    {"as", SECONDS, 'S', 18, 1000000000000000000},
};

/* Text that is written from its end, as digits come. */
struct backwards {
    char space[64];
    size_t size;
};

const struct time_unit *time_unit_named(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (span_is(name, units[i].name))
            return &units[i];
    return NULL;
}

static void prepend(struct backwards *text, char letter)
{
    text->space[sizeof(text->space) - ++text->size] = letter;
}

static void prepend_digits(struct backwards *text, uint64_t number, unsigned least)
{
    for (unsigned done = 0; done < least || number > 0; done++, number /= 10)
        prepend(text, (char)('0' + number % 10));
}

static void prepend_field(struct backwards *text, char separator, uint64_t number, unsigned digits)
{
    prepend_digits(text, number, digits);
    prepend(text, separator);
}

static bool finish(struct speller *speller, struct backwards *text, bool negative)
{
    if (negative)
        prepend(text, '-');
    pack_str(speller->out,
             (struct span){text->space + sizeof(text->space) - text->size, text->size});
    return true;
}

static uint64_t magnitude_of(int64_t number)
{
    return number < 0 ? -(uint64_t)number : (uint64_t)number;
}

/* Divides, rounding down, and returns the remainder. */
static uint64_t split_off(int64_t *count, int64_t divisor)
{
    const int64_t rest = *count % divisor;

    *count = *count / divisor - (rest < 0);
    return (uint64_t)(rest < 0 ? rest + divisor : rest);
}

/* Leaves days in `count`. */
static void prepend_clock(struct backwards *text, const struct time_unit *unit, int64_t *count)
{
    if (unit->digits > 0)
        prepend_field(text, '.', split_off(count, unit->ticks_a_second), unit->digits);
    if (unit->precision >= SECONDS)
        prepend_field(text, ':', split_off(count, 60), 2);
    if (unit->precision >= MINUTES)
        prepend_field(text, ':', split_off(count, 60), 2);
    if (unit->precision >= HOURS)
        prepend_field(text, 'T', split_off(count, 24), 2);
}

/* Returns the year. Here a year starts in March, so that a leap day is its last. */
static int64_t prepend_month_and_day(struct backwards *text, int64_t days_since_1970)
{
    int64_t era = days_since_1970;
    uint64_t day = split_off(&era, DAYS_PER_ERA) + DAYS_BEFORE_1970;

    era += (int64_t)(day / DAYS_PER_ERA);
    day %= DAYS_PER_ERA;

    const uint64_t year = (day - day / 1460 + day / 36524 - day / 146096) / 365;
    day -= 365 * year + year / 4 - year / 100;

    const uint64_t month = (5 * day + 2) / 153; /* each five months have 153 days */
    prepend_field(text, '-', day - (153 * month + 2) / 5 + 1, 2);
    prepend_field(text, '-', (month + 2) % 12 + 1, 2);
    return 400 * era + (int64_t)year + (month >= 10);
}

bool spell_date(struct speller *speller, const struct time_unit *unit, int64_t count)
{
    struct backwards text = {.size = 0};
    int64_t year = 0;

    if (unit->designator == 'W' && __builtin_mul_overflow(count, DAYS_PER_WEEK, &count))
        return speller_malformed(speller);
    prepend_clock(&text, unit, &count);
    if (unit->precision == MONTHS)
        prepend_field(&text, '-', split_off(&count, 12) + 1, 2);
    if (unit->precision >= DAYS)
        year = prepend_month_and_day(&text, count);
    else if (__builtin_add_overflow(count, 1970, &year))
        return speller_malformed(speller);
    prepend_digits(&text, magnitude_of(year), 4);
    return finish(speller, &text, year < 0);
}

bool spell_duration(struct speller *speller, const struct time_unit *unit, int64_t count)
{
    const uint64_t ticks = magnitude_of(count);
    struct backwards text = {.size = 0};

    prepend(&text, unit->designator);
    if (unit->digits > 0)
        prepend_field(&text, '.', ticks % (uint64_t)unit->ticks_a_second, unit->digits);
    prepend_digits(&text, ticks / (uint64_t)unit->ticks_a_second, 1);
    if (unit->precision >= HOURS)
        prepend(&text, 'T');
    prepend(&text, 'P');
    return finish(speller, &text, count < 0);
}
