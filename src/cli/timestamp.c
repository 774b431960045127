/* timestamp.c: read and write dates and times. */
#include "cli/timestamp.h"

#include <ctype.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/units.h"

/* As a duration this would be thirty years, so it is a number of seconds since 1970. */
#define EPOCH_LEAST 1e9

static bool parse_epoch(const char *text, double *seconds)
{
    const char *digits = text + (text[0] == '@');
    char *end = NULL;

    *seconds = strtod(digits, &end);
    return isdigit((unsigned char)digits[0]) && *end == '\0' &&
           (digits != text || *seconds >= EPOCH_LEAST);
}

static bool parse_ago(const char *text, double *seconds)
{
    int64_t ago_ns = 0;

    if (units_parse_duration(text, &ago_ns) != NULL)
        return false;

    const int64_t then_ns = clock_wall_ns() - ago_ns;
    *seconds = clock_seconds(MAX(then_ns, 0));
    return true;
}

static bool parse_date(const char *text, double *seconds)
{
    struct tm date = {.tm_isdst = -1};
    char *rest = strptime(text, "%Y-%m-%d", &date);
    double fraction = 0;

    if (rest != NULL && (*rest == 'T' || *rest == 't' || *rest == ' '))
        rest = strptime(rest + 1, "%H:%M", &date);
    if (rest != NULL && *rest == ':')
        rest = strptime(rest + 1, "%S", &date);
    if (rest != NULL && *rest == '.')
        fraction = strtod(rest, &rest);

    const bool has_zone = rest != NULL && *rest != '\0';
    if (has_zone)
        rest = strptime(rest, "%z", &date);
    if (rest == NULL || *rest != '\0')
        return false;

    const long offset = date.tm_gmtoff;
    *seconds = MAX((double)(has_zone ? timegm(&date) - offset : mktime(&date)) + fraction, 0);
    return true;
}

enum exit_status timestamp_option(const struct invocation *invocation, const char *name,
                                  double *seconds)
{
    const char *text = cli_value(invocation, name);

    if (text == NULL || parse_epoch(text, seconds) || parse_ago(text, seconds) ||
        parse_date(text, seconds))
        return STATUS_DONE;
    return cli_misuse(
        invocation,
        "--%s %s: expected a duration such as 2h, a time such as 2026-01-31T12:00:00Z, or @SECONDS",
        name, text);
}

struct phrase timestamp_text(double seconds)
{
    const time_t when = (time_t)CLAMP(seconds, 0, 1e11);
    struct phrase phrase = {"-"};
    struct tm date;

    if (localtime_r(&when, &date) != NULL)
        (void)strftime(phrase.text, sizeof(phrase.text), "%Y-%m-%d %H:%M:%S", &date);
    return phrase;
}
