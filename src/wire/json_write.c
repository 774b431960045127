/* json_write.c: MessagePack to JSON text. Written straight from the bytes, because jansson's
 * values hold neither a uint64 nor a repeated key, and it prints 0.1 with seventeen digits. */
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "wire/base64.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/scan.h"
#include "wire/token.h"

struct writer {
    struct buf out;
    struct span rest; /* scanned, so reading cannot fail and recursion is bounded */
    unsigned flags;
    unsigned depth;
    bool in_key;
};

static void write_value(struct writer *writer);

static void put(struct writer *writer, const char *text)
{
    buf_append(&writer->out, text, strlen(text));
}

static const char *space(const struct writer *writer)
{
    return (writer->flags & MW_JSON_COMPACT) != 0 ? "" : " ";
}

static void write_bytes(struct writer *writer, struct span bytes)
{
    buf_printf(&writer->out, "{\"$bytes\":%s\"", space(writer));
    base64_encode(&writer->out, bytes);
    put(writer, "\"}");
}

/* The fewest digits, from fifteen up, that read back as the same number. */
static void write_float(struct writer *writer, double value)
{
    char text[32];

    if (!isfinite(value)) {
        buf_printf(&writer->out, "{\"$float\":%s\"%s%s\"}", space(writer), value < 0 ? "-" : "",
                   isnan(value) ? "nan" : "inf");
        return;
    }
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        (void)snprintf(text, sizeof(text), "%.*g", digits, value);
        if (!islessgreater(strtod(text, NULL), value))
            break;
    }
    put(writer, text);
    if (strpbrk(text, ".e") == NULL)
        put(writer, ".0");
}

static uint64_t big_endian(const char *bytes, size_t size)
{
    uint64_t value = 0;

    for (size_t i = 0; i < size; i++)
        value = value << 8 | (unsigned char)bytes[i];
    return value;
}

/* Empty if the bytes are no timestamp, or one that RFC 3339 cannot spell. */
static struct phrase timestamp_text(struct span bytes)
{
    uint64_t seconds = 0;
    uint64_t nanoseconds = SECOND;

    if (bytes.size == 4 || bytes.size == 8) {
        uint64_t both = big_endian(bytes.data, bytes.size);

        seconds = both & ((UINT64_C(1) << 34) - 1);
        nanoseconds = both >> 34;
    } else if (bytes.size == 12) {
        seconds = big_endian(bytes.data + 4, 8);
        nanoseconds = big_endian(bytes.data, 4);
    }
    if (nanoseconds >= SECOND)
        return (struct phrase){""};

    int digits = 9;
    for (uint64_t rest = nanoseconds; digits > 0 && rest % 1000 == 0; rest /= 1000)
        digits -= 3;
    return text_date((int64_t)seconds, (uint32_t)nanoseconds, digits);
}

static void write_extension(struct writer *writer, int8_t type, struct span bytes)
{
    struct phrase date = type == -1 ? timestamp_text(bytes) : (struct phrase){""};

    if (date.text[0] != '\0') {
        buf_printf(&writer->out, "\"%s\"", date.text);
        return;
    }
    buf_printf(&writer->out, "{\"$ext\":%s[%d,%s\"", space(writer), type, space(writer));
    base64_encode(&writer->out, bytes);
    put(writer, "\"]}");
}

/* Only the outermost key is quoted, or each level would double the backslashes. */
static void write_key(struct writer *writer) /* NOLINT(misc-no-recursion) */
{
    if (writer->in_key) {
        write_value(writer);
        return;
    }

    struct span after = writer->rest;
    struct span name;
    if (read_str(&after, &name) && text_is_utf8(name)) {
        text_quote(&writer->out, name);
        writer->rest = after;
        return;
    }

    struct writer key = {.rest = writer->rest, .flags = MW_JSON_COMPACT, .in_key = true};
    write_value(&key);
    if (key.out.failed)
        writer->out.failed = true;
    else if (key.out.data[0] == '"') /* a timestamp */
        buf_append(&writer->out, key.out.data, key.out.size);
    else
        text_quote(&writer->out, buf_span(&key.out));
    writer->rest = key.rest;
    buf_release(&key.out);
}

static void break_line(struct writer *writer, const char *otherwise)
{
    if ((writer->flags & MW_JSON_PRETTY) != 0)
        buf_printf(&writer->out, "\n%*s", 2 * (int)writer->depth, "");
    else
        put(writer, otherwise);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void write_container(struct writer *writer, bool map, uint64_t count)
{
    put(writer, map ? "{" : "[");
    writer->depth++;
    for (uint64_t i = 0; i < count; i++) {
        put(writer, i > 0 ? "," : "");
        break_line(writer, i > 0 ? space(writer) : "");
        if (map) {
            write_key(writer);
            put(writer, ":");
            put(writer, space(writer));
        }
        write_value(writer);
    }
    writer->depth--;
    if (count > 0)
        break_line(writer, "");
    put(writer, map ? "}" : "]");
}

static void write_value(struct writer *writer) /* NOLINT(misc-no-recursion) */
{
    struct span start = writer->rest;
    const struct token token = token_peek(start);
    const size_t size = token_size(token);
    const struct span bytes = {start.data + token.head, size - token.head};
    double number = 0;

    writer->rest = (struct span){start.data + size, start.size - size};
    if (token.type == TOKEN_ARRAY || token.type == TOKEN_MAP)
        write_container(writer, token.type == TOKEN_MAP, token.value);
    else if (token.type == TOKEN_STR && text_is_utf8(bytes))
        text_quote(&writer->out, bytes);
    else if (token.type == TOKEN_STR || token.type == TOKEN_BIN)
        write_bytes(writer, bytes);
    else if (token.type == TOKEN_EXT)
        write_extension(writer, (int8_t)bytes.data[-1], bytes);
    else if (token.type == TOKEN_UINT)
        buf_printf(&writer->out, "%" PRIu64, token.value);
    else if (token.type == TOKEN_INT)
        buf_printf(&writer->out, "%" PRId64, (int64_t)token.value);
    else if (token.type == TOKEN_BOOL)
        put(writer, token.value != 0 ? "true" : "false");
    else if (read_number(&start, &number))
        write_float(writer, number);
    else
        put(writer, "null");
}

char *mw_json_from_msgpack(const void *data, size_t size, unsigned flags)
{
    struct writer writer = {.rest = {data, size}, .flags = flags};

    if (data == NULL || scan_whole(writer.rest, 0) != SCAN_DONE) {
        errno = EINVAL;
        return NULL;
    }

    /* The host's locale may write a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (plain == (locale_t)0)
        return NULL;
    locale_t hosts = uselocale(plain);
    write_value(&writer);
    (void)uselocale(hosts);
    freelocale(plain);

    buf_append(&writer.out, "", 1);
    if (writer.out.failed) {
        buf_release(&writer.out);
        errno = ENOMEM;
    }
    return writer.out.data;
}

char *mw_json_from_object(const msgpack_object *object, unsigned flags)
{
    struct buf packed = {0};
    msgpack_packer packer = pack_into(&packed);
    char *text = NULL;

    if (object != NULL && msgpack_pack_object(&packer, *object) == 0)
        text = mw_json_from_msgpack(packed.data, packed.size, flags);
    else
        errno = packed.failed ? ENOMEM : EINVAL;
    buf_release(&packed);
    return text;
}
