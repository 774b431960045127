/* json_write.c: MessagePack to JSON text, written straight from the bytes. YAJL's generator cannot
 * stop inside a string, leaves raw what steers a terminal, and prints 0.1 with twenty digits. */
#include <errno.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "wire/base64.h"
#include "wire/decimal.h"
#include "wire/json_stream.h"
#include "wire/read.h"
#include "wire/token.h"

enum {
    SLICE = 3 * KIB,            /* of a string; base64 needs a multiple of three */
    ENCODED_KEY_MAX = 64 * KIB, /* of one that is no string, which is converted in one step */
    KEY_SHOWN_MAX = 80,
};

static ALWAYS_INLINE void put(struct buf *out, const char *text)
{
    buf_append(out, text, strlen(text));
}

static const char *space(const struct json_writer *writer)
{
    return (writer->flags & MW_JSON_COMPACT) != 0 ? "" : " ";
}

/* printf would take most of the time of a whole reply. */
static void write_integer(struct buf *out, struct token token)
{
    const bool negative = token.type == TOKEN_INT && (int64_t)token.value < 0;
    uint64_t rest = negative ? -token.value : token.value;
    char text[sizeof("-18446744073709551615")];
    size_t start = sizeof(text);

    do {
        text[--start] = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    if (negative)
        text[--start] = '-';
    buf_append(out, text + start, sizeof(text) - start);
}

/* The fewest digits, from fifteen up, that read back as the same number. */
static void write_finite(struct buf *out, double value)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* the host's may write a comma */
    char text[32];

    if (plain == (locale_t)0) {
        out->failed = true;
        return;
    }

    locale_t hosts = uselocale(plain);
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        (void)snprintf(text, sizeof(text), "%.*g", digits, value);
        if (!islessgreater(strtod(text, NULL), value))
            break;
    }
    (void)uselocale(hosts);
    freelocale(plain);
    put(out, text);
    if (strpbrk(text, ".e") == NULL)
        put(out, ".0");
}

static void write_float(const struct json_writer *writer, struct buf *out, double value)
{
    if (decimal_write(out, value))
        return;
    if (isfinite(value))
        write_finite(out, value);
    else
        buf_printf(out, "{\"$float\":%s\"%s%s\"}", space(writer), value < 0 ? "-" : "",
                   isnan(value) ? "nan" : "inf");
}

/* Empty if the extension is no timestamp, or one that RFC 3339 cannot spell. */
static struct phrase timestamp_text(int8_t type, struct span bytes)
{
    const msgpack_object object = {MSGPACK_OBJECT_EXT,
                                   {.ext = {type, (uint32_t)bytes.size, bytes.data}}};
    msgpack_timestamp time;
    int digits = 9;

    if (!msgpack_object_to_timestamp(&object, &time) || time.tv_nsec >= SECOND)
        return (struct phrase){""};
    for (uint32_t rest = time.tv_nsec; digits > 0 && rest % 1000 == 0; rest /= 1000)
        digits -= 3;
    return text_date(time.tv_sec, time.tv_nsec, digits);
}

static void write_slice(struct json_writer *writer, struct buf *out)
{
    struct span slice = {writer->string.data, MIN(writer->string.size, (size_t)SLICE)};

    if (writer->as_base64) {
        base64_encode(out, slice);
    } else {
        slice = text_prefix(writer->string, SLICE);
        text_escape_json(out, slice);
    }
    writer->string = span_after(writer->string, slice.size);
    if (writer->string.size == 0) {
        put(out, writer->string_end);
        writer->string_end = NULL;
    }
}

/* Starts a string, binary or extension; write_slice does the rest. */
static void open_string(struct json_writer *writer, struct buf *out, enum token_type type,
                        struct span bytes)
{
    writer->string = bytes;
    writer->as_base64 = type != TOKEN_STR || !text_is_utf8(bytes);
    if (!writer->as_base64) {
        put(out, "\"");
        writer->string_end = "\"";
        return;
    }
    if (type != TOKEN_EXT) {
        buf_printf(out, "{\"$bytes\":%s\"", space(writer));
        writer->string_end = "\"}";
        return;
    }

    const int8_t extension = (int8_t)bytes.data[-1];
    const struct phrase date = timestamp_text(extension, bytes);
    if (date.text[0] != '\0') {
        buf_printf(out, "\"%s\"", date.text);
        return;
    }
    buf_printf(out, "{\"$ext\":%s[%d,%s\"", space(writer), extension, space(writer));
    writer->string_end = "\"]}";
}

static void open_level(struct json_writer *writer, struct token token)
{
    struct json_writer_level *level = &writer->levels[writer->depth++];

    level->written = 0;
    level->count = token_children(token);
    level->is_map = token.type == TOKEN_MAP;
    key_set_clear(&level->keys);
}

/* Writes a scalar, or the start of anything else. False if the bytes are no value. */
static bool write_token(struct json_writer *writer, struct buf *out)
{
    struct span start = writer->rest;
    const struct token token = token_peek(start);
    const uint64_t size = token_size(token);
    double number = 0;

    if (token.type == TOKEN_INVALID || size > start.size)
        return false;
    writer->rest = span_after(start, size);
    if (token.type == TOKEN_ARRAY || token.type == TOKEN_MAP) {
        if (writer->depth == SCAN_DEPTH_MAX)
            return false;
        open_level(writer, token);
        put(out, token.type == TOKEN_MAP ? "{" : "[");
    } else if (token.type == TOKEN_STR || token.type == TOKEN_BIN || token.type == TOKEN_EXT) {
        open_string(writer, out, token.type, (struct span){start.data + token.head, token.value});
    } else if (token.type == TOKEN_UINT || token.type == TOKEN_INT) {
        write_integer(out, token);
    } else if (token.type == TOKEN_BOOL) {
        put(out, token.value != 0 ? "true" : "false");
    } else if (read_number(&start, &number)) {
        write_float(writer, out, number);
    } else {
        put(out, "null");
    }
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): once, since a key inside a key is written as a value */
static bool write_key(struct json_writer *writer, struct buf *out)
{
    struct span after = writer->rest;
    struct span name;

    if (read_str(&after, &name) && text_is_utf8(name)) {
        text_quote(out, name);
        writer->rest = after;
        return true;
    }

    struct json_writer key = {.flags = MW_JSON_COMPACT, .in_key = true};
    struct buf text = {0};
    if (!read_value(&writer->rest, &key.rest) || scan_whole(key.rest, writer->depth) != SCAN_DONE)
        return false;
    if (key.rest.size > ENCODED_KEY_MAX) {
        (void)snprintf(writer->why, sizeof(writer->why),
                       "has a key that is no string, and is too long to be one in JSON");
        return false;
    }
    if (json_writer_next(&key, &text, SIZE_MAX) != 0)
        out->failed = true;
    else if (text.data[0] == '"') /* a timestamp */
        buf_append(out, text.data, text.size);
    else
        text_quote(out, buf_span(&text));
    buf_release(&text);
    return true;
}

/* Keys are compared as they are written, so it does not matter what made two alike. A reader would
 * keep only one of them. */
static bool check_key(struct json_writer *writer, struct buf *out, size_t key_at)
{
    struct json_writer_level *level = &writer->levels[writer->depth - 1];

    if (level->count == 2 || writer->lets_keys_repeat || out->failed)
        return true;

    const int outcome = key_set_add(&level->keys, buf_span(out), key_at);
    out->failed = outcome == ENOMEM;
    if (outcome != EEXIST)
        return true;

    const struct span key = span_after(buf_span(out), key_at);
    const struct span shown = text_prefix(key, KEY_SHOWN_MAX);
    (void)snprintf(writer->why, sizeof(writer->why), "has two keys that are both %.*s%s in JSON",
                   (int)shown.size, shown.data, shown.size < key.size ? "..." : "");
    return false;
}

static void break_line(const struct json_writer *writer, struct buf *out, const char *otherwise)
{
    if ((writer->flags & MW_JSON_PRETTY) != 0)
        buf_printf(out, "\n%*s", 2 * (int)writer->depth, "");
    else if (otherwise[0] != '\0')
        put(out, otherwise);
}

/* Writes what comes next in the innermost container. */
static bool write_member(struct json_writer *writer,
                         struct buf *out) /* NOLINT(misc-no-recursion) */
{
    struct json_writer_level *level = &writer->levels[writer->depth - 1];
    const uint64_t index = level->written++;

    if (index == level->count) {
        writer->depth--;
        if (index > 0)
            break_line(writer, out, "");
        put(out, level->is_map ? "}" : "]");
        return true;
    }
    if (level->is_map && index % 2 == 1) {
        put(out, ":");
        put(out, space(writer));
        return write_token(writer, out);
    }
    if (index > 0)
        put(out, ",");
    break_line(writer, out, index > 0 ? space(writer) : "");

    /* Only the outermost key is quoted, or each level would double the backslashes. */
    if (!level->is_map || writer->in_key)
        return write_token(writer, out);

    const size_t key_at = out->size;
    return write_key(writer, out) && check_key(writer, out, key_at);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int write_piece(struct json_writer *writer, struct buf *out, size_t size)
{
    const size_t before = out->size;

    do {
        if (writer->string_end != NULL)
            write_slice(writer, out);
        else if (!(writer->depth > 0 ? write_member(writer, out) : write_token(writer, out)))
            return writer->why[0] != '\0' ? ERANGE : EINVAL;
        if (out->failed)
            return ENOMEM;
        if (writer->depth == 0 && writer->string_end == NULL)
            return writer->rest.size == 0 ? 0 : EINVAL;
    } while (out->size - before < size);
    return EAGAIN;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
int json_writer_next(struct json_writer *writer, struct buf *out, size_t size)
{
    const int outcome = write_piece(writer, out, size);

    if (outcome != EAGAIN)
        json_writer_release(writer);
    return outcome;
}

void json_writer_release(struct json_writer *writer)
{
    for (size_t i = 0; i < COUNT_OF(writer->levels); i++)
        if (writer->levels[i].keys.slots != NULL)
            key_set_release(&writer->levels[i].keys);
}
