/* text.c: make values and users' bytes fit to show. */
#include "base/text.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/clock.h"

enum {
    BAD_BYTE = 0x110000, /* past the last code point */
    DISTANCE_MAX = 255,
};

enum escape_style {
    STYLE_LINE,
    STYLE_LINES,
    STYLE_JSON,
    STYLE_REPAIR,
};

struct character {
    uint32_t code;
    unsigned size;
};

struct scale {
    uint64_t factor;
    const char *name;
};

/* In the first scale that it reaches, rounded to hundredths, with no trailing zero. */
static struct phrase scaled(const char *sign, uint64_t value, const struct scale *scale)
{
    struct phrase phrase;

    while (scale->factor > MAX(value, 1))
        scale++;

    uint64_t hundredths = (value % scale->factor * 100 + scale->factor / 2) / scale->factor;
    uint64_t whole = value / scale->factor + hundredths / 100;
    char fraction[] = {'.', (char)('0' + hundredths / 10 % 10), (char)('0' + hundredths % 10), 0};
    if (fraction[2] == '0')
        fraction[fraction[1] == '0' ? 0 : 2] = '\0';
    (void)snprintf(phrase.text, sizeof(phrase.text), "%s%" PRIu64 "%s%s", sign, whole, fraction,
                   scale->name);
    return phrase;
}

struct phrase text_duration(int64_t span_ns)
{
    static const struct scale scales[] = {
        {86400 * SECOND, "d"}, {3600 * SECOND, "h"}, {60 * SECOND, "m"}, {SECOND, "s"},
        {MILLISECOND, "ms"},   {MICROSECOND, "us"},  {1, "ns"},
    };

    if (span_ns == 0)
        return (struct phrase){"0s"};
    if (span_ns < 0)
        return scaled("-", -(uint64_t)span_ns, scales);
    return scaled("", (uint64_t)span_ns, scales);
}

struct phrase text_size(uint64_t bytes)
{
    static const struct scale scales[] = {
        {1ULL << 40, "T"}, {1ULL << 30, "G"}, {1ULL << 20, "M"}, {1ULL << 10, "K"}, {1, ""},
    };

    return scaled("", bytes, scales);
}

struct phrase text_ending(int signal, int status)
{
    const char *name = sigabbrev_np(signal);
    struct phrase phrase;

    if (signal == 0)
        (void)snprintf(phrase.text, sizeof(phrase.text), "exited with status %d", status);
    else if (name != NULL)
        (void)snprintf(phrase.text, sizeof(phrase.text), "was killed by SIG%s", name);
    else
        (void)snprintf(phrase.text, sizeof(phrase.text), "was killed by signal %d", signal);
    return phrase;
}

struct phrase text_date(int64_t seconds, uint32_t nanoseconds, int digits)
{
    const time_t when = seconds;
    struct phrase phrase = {""};
    struct tm date;
    char fraction[16];
    char month_on[sizeof("-12-31T23:59:59")];

    if (gmtime_r(&when, &date) == NULL || date.tm_year < -1900 || date.tm_year > 9999 - 1900 ||
        strftime(month_on, sizeof(month_on), "-%m-%dT%H:%M:%S", &date) == 0)
        return phrase;
    (void)snprintf(fraction, sizeof(fraction), ".%09" PRIu32, nanoseconds);
    (void)snprintf(phrase.text, sizeof(phrase.text), "%04d%s%.*sZ", date.tm_year + 1900, month_on,
                   digits > 0 ? MIN(digits, 9) + 1 : 0, fraction);
    return phrase;
}

/* The character at `at`. Overlong forms and surrogates are bad bytes. */
static inline struct character decode(struct span text, size_t at)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const struct character bad = {BAD_BYTE, 1};
    const unsigned char *bytes = (const unsigned char *)text.data + at;

    if (bytes[0] < 0x80)
        return (struct character){bytes[0], 1};

    unsigned size = 2U + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || size > text.size - at)
        return bad;

    uint32_t code = bytes[0] & (0x7fU >> size);
    for (unsigned i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return bad;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    if (code < least[size] || code >= BAD_BYTE || (code >= 0xd800 && code <= 0xdfff))
        return bad;
    return (struct character){code, size};
}

static bool starts_with_ascii_word(const char *bytes)
{
    uint64_t word = 0;

    memcpy(&word, bytes, sizeof(word));
    return (word & UINT64_C(0x8080808080808080)) == 0;
}

size_t text_utf8_size(struct span text)
{
    for (size_t at = 0; at < text.size;) {
        if (text.size - at >= sizeof(uint64_t) && starts_with_ascii_word(text.data + at)) {
            at += sizeof(uint64_t);
            continue;
        }
        struct character character = decode(text, at);
        if (character.code == BAD_BYTE)
            return at;
        at += character.size;
    }
    return text.size;
}

bool text_is_made_of(const char *text, const char *alphabet)
{
    return text[0] != '\0' && text[strspn(text, alphabet)] == '\0';
}

bool text_is_utf8(struct span text)
{
    return text_utf8_size(text) == text.size;
}

struct span text_without_mark(struct span text)
{
    const struct span start = {text.data, MIN(text.size, 3)};

    return span_is(start, "\xef\xbb\xbf") ? span_after(text, start.size) : text;
}

unsigned text_line_at(struct span text, size_t offset)
{
    unsigned line = 1;

    for (size_t i = 0; i < MIN(offset, text.size); i++)
        line += text.data[i] == '\n';
    return line;
}

/* C0 and C1 controls, line and paragraph separators, and all that Unicode calls Bidi_Control. */
static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x61c || code == 0x200e ||
           code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

static bool needs_escape(uint32_t code, enum escape_style style)
{
    if (code == BAD_BYTE)
        return true;
    if (style == STYLE_REPAIR || (style == STYLE_LINES && (code == '\n' || code == '\t')))
        return false;
    return is_control(code) || (style == STYLE_JSON && (code == '"' || code == '\\'));
}

static void append_escape(struct buf *out, uint32_t code, unsigned char first_byte,
                          enum escape_style style)
{
    static const char letters[0x80] = {
        ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't', ['"'] = '"', ['\\'] = '\\'};

    if (code < sizeof(letters) && letters[code] != '\0')
        buf_append(out, (char[]){'\\', letters[code]}, 2);
    else if (code == BAD_BYTE && (style == STYLE_JSON || style == STYLE_REPAIR))
        buf_append(out, "\xef\xbf\xbd", 3);
    else if (code == BAD_BYTE || (code < 0x80 && style != STYLE_JSON))
        buf_printf(out, "\\x%02x", first_byte);
    else
        buf_printf(out, "\\u%04" PRIx32, code);
}

static void escape(struct buf *out, struct span text, enum escape_style style)
{
    size_t copied = 0;

    for (size_t at = 0; at < text.size;) {
        struct character character = decode(text, at);

        if (needs_escape(character.code, style)) {
            buf_append(out, text.data + copied, at - copied);
            append_escape(out, character.code, (unsigned char)text.data[at], style);
            copied = at + character.size;
        }
        at += character.size;
    }
    if (copied < text.size)
        buf_append(out, text.data + copied, text.size - copied);
}

void text_escape(struct buf *out, struct span text)
{
    escape(out, text, STYLE_LINE);
}

void text_escape_lines(struct buf *out, struct span text)
{
    escape(out, text, STYLE_LINES);
}

void text_escape_json(struct buf *out, struct span text)
{
    escape(out, text, STYLE_JSON);
}

void text_quote(struct buf *out, struct span text)
{
    buf_append(out, "\"", 1);
    escape(out, text, STYLE_JSON);
    buf_append(out, "\"", 1);
}

void text_repair(struct buf *out, struct span text)
{
    escape(out, text, STYLE_REPAIR);
}

struct span text_prefix(struct span text, size_t size)
{
    if (size >= text.size)
        return text;
    for (size_t back = 1; back <= MIN(size, 3); back++)
        if (decode(text, size - back).size > back)
            return (struct span){text.data, size - back};
    return (struct span){text.data, size};
}

void text_copy(char *out, size_t capacity, struct span text)
{
    if (capacity == 0)
        return;
    text = text_prefix(text, capacity - 1);
    if (text.size > 0)
        memmove(out, text.data, text.size);
    out[text.size] = '\0';
}

bool text_glob(const char *glob, const char *text)
{
    size_t plain = strcspn(glob, "*?[\\");

    /* Nearly every glob is a name, or a prefix and a star; the event bus asks for each event. */
    if (strncmp(glob, text, plain) != 0)
        return false;
    if (glob[plain] == '\0')
        return text[plain] == '\0';
    if (glob[plain] == '*' && glob[plain + 1] == '\0')
        return true;
    return fnmatch(glob, text, 0) == 0;
}

size_t text_distance(struct span a, struct span b)
{
    size_t rows[3][DISTANCE_MAX + 1] = {{0}};
    size_t a_size = MIN(a.size, (size_t)DISTANCE_MAX);
    size_t b_size = MIN(b.size, (size_t)DISTANCE_MAX);

    for (size_t j = 0; j <= b_size; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= a_size; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i - 1) % 3];

        row[0] = i;
        for (size_t j = 1; j <= b_size; j++) {
            size_t replaced = above[j - 1] + (strncasecmp(&a.data[i - 1], &b.data[j - 1], 1) != 0);

            row[j] = MIN(replaced, MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                row[j] = MIN(row[j], rows[(i - 2) % 3][j - 2] + 1);
        }
    }

    size_t a_rest = a.size - a_size;
    size_t b_rest = b.size - b_size;
    return rows[a_size % 3][b_size] + MAX(a_rest, b_rest) - MIN(a_rest, b_rest);
}

void text_suggest(struct suggestion *best, const char *typed, const char *name)
{
    const size_t distance = text_distance(span_of(typed), span_of(name));

    if (best->name == NULL || distance < best->distance)
        *best = (struct suggestion){name, distance};
}
