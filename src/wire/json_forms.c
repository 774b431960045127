/* json_forms.c: pack what a `$` object stands for. */
#include "wire/json_forms.h"

#include <ctype.h>
#include <math.h>
#include <time.h>

#include "base/clock.h"
#include "wire/base64.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/token.h"

static bool read_base64(struct span value, struct buf *bytes)
{
    struct span text;

    return read_str(&value, &text) && base64_decode(bytes, text);
}

static bool pack_bytes(struct buf *out, struct span value)
{
    struct buf bytes = {0};
    bool valid = read_base64(value, &bytes);

    out->failed |= bytes.failed;
    pack_bin(out, buf_span(&bytes));
    buf_release(&bytes);
    return valid;
}

static bool pack_extension(struct buf *out, struct span value)
{
    uint32_t count = 0;

    if (!read_array(&value, &count) || count != 2)
        return false;

    const struct token type = token_peek(value);
    if (!(type.type == TOKEN_UINT && type.value <= INT8_MAX) &&
        !(type.type == TOKEN_INT && (int64_t)type.value >= INT8_MIN))
        return false;
    token_advance(&value, type.head);

    msgpack_packer packer = pack_into(out);
    struct buf bytes = {0};
    bool valid = read_base64(value, &bytes);
    out->failed |= bytes.failed;
    (void)msgpack_pack_ext_with_body(&packer, bytes.data, bytes.size, (int8_t)type.value);
    buf_release(&bytes);
    return valid;
}

static bool pack_float(struct buf *out, struct span value)
{
    struct span name;

    if (!read_str(&value, &name))
        return false;
    if (span_is(name, "nan"))
        pack_double(out, (double)NAN);
    else if (span_is(name, "inf") || span_is(name, "-inf"))
        pack_double(out, name.data[0] == '-' ? -HUGE_VAL : HUGE_VAL);
    else
        return false;
    return true;
}

static bool parse_timestamp(struct buf *text, msgpack_timestamp *timestamp)
{
    struct tm date = {0};
    struct tm zone = {0};
    const char *rest = strptime(buf_text(text), "%Y-%m-%d", &date);

    if (rest == NULL || *rest == '\0' || strchr("Tt ", *rest) == NULL)
        return false;
    rest = strptime(rest + 1, "%H:%M:%S", &date);
    if (rest == NULL)
        return false;
    if (rest[0] == '.' && isdigit((unsigned char)rest[1])) {
        rest++;
        for (uint32_t worth = SECOND / 10; isdigit((unsigned char)*rest); rest++, worth /= 10)
            timestamp->tv_nsec += (uint32_t)(*rest - '0') * worth;
    }
    rest = *rest == 'z' ? rest + 1 : strptime(rest, "%z", &zone);

    /* timegm would turn 30 February into a day in March. */
    const int day = date.tm_mday;
    const int second = date.tm_sec;
    date.tm_sec = 0;
    timestamp->tv_sec = timegm(&date) + second - zone.tm_gmtoff;
    return rest == text->data + text->size && date.tm_mday == day;
}

static bool pack_timestamp(struct buf *out, struct span value)
{
    msgpack_packer packer = pack_into(out);
    msgpack_timestamp timestamp = {0};
    struct buf copy = {0};
    struct span text;

    if (!read_str(&value, &text))
        return false;
    buf_append(&copy, text.data, text.size);

    bool valid = parse_timestamp(&copy, &timestamp);
    out->failed |= copy.failed;
    (void)msgpack_pack_timestamp(&packer, &timestamp);
    buf_release(&copy);
    return valid;
}

const struct json_form *json_form_named(struct span key)
{
    static const struct json_form forms[] = {
        {"$bytes", pack_bytes, "$bytes must be a string in base64"},
        {"$ext", pack_extension, "$ext must be a type from -128 to 127 and a string in base64"},
        {"$float", pack_float, "$float must be \"nan\", \"inf\" or \"-inf\""},
        {"$timestamp", pack_timestamp, "$timestamp must be like \"2001-02-03T04:05:06Z\""},
    };

    for (size_t i = 0; key.size > 0 && key.data[0] == '$' && i < COUNT_OF(forms); i++) {
        if (span_is(key, forms[i].key))
            return &forms[i];
    }
    return NULL;
}
