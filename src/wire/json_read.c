/* json_read.c: JSON text to MessagePack, through jansson's parser.
 *
 * jansson's integers stop at INT64_MAX. Larger ones are hidden from it in a copy of the text, and
 * taken from the original: it keeps members in order, so its nth number is the text's nth. */
#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/text.h"
#include "wire/base64.h"
#include "wire/pack.h"
#include "wire/scan.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct reader {
    struct buf out;
    struct span numbers; /* the text after the last number packed; empty if none was hidden */
    const char *problem;
};

static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

/* Takes the next number that is outside a string; empty at the end. */
static struct span next_number(struct span *rest)
{
    bool quoted = false;
    size_t start = 0;

    for (; start < rest->size; start++) {
        char letter = rest->data[start];

        if (!quoted && (is_digit(letter) || letter == '-'))
            break;
        if (letter == '"')
            quoted = !quoted;
        else if (letter == '\\' && start + 1 < rest->size)
            start++;
    }

    size_t end = start;
    while (end < rest->size && rest->data[end] != '\0' &&
           strchr("0123456789+-.eE", rest->data[end]) != NULL)
        end++;

    struct span number = {rest->data + start, end - start};
    *rest = (struct span){rest->data + end, rest->size - end};
    return number;
}

static bool needs_uint64(struct span number, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < number.size; i++)
        if (!is_digit(number.data[i]) || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, number.data[i] - '0', value))
            return false;
    return *value > INT64_MAX && number.data[0] != '0';
}

static json_t *load(struct span text, json_error_t *fault)
{
    return json_loadb(text.data, text.size,
                      JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, fault);
}

/* Each becomes a 0 and blanks, so that an error's position stays true. */
static json_t *load_hiding_uint64(struct span text, json_error_t *fault)
{
    char *copy = malloc(text.size);
    struct span rest = text;
    uint64_t value = 0;

    if (copy == NULL)
        return NULL;
    memcpy(copy, text.data, text.size);
    while (rest.size > 0) {
        struct span number = next_number(&rest);

        if (needs_uint64(number, &value)) {
            memset(copy + (number.data - text.data), ' ', number.size);
            copy[number.data - text.data] = '0';
        }
    }

    json_t *root = load((struct span){copy, text.size}, fault);
    free(copy);
    return root;
}

static void pack_number(struct reader *reader, const json_t *number)
{
    uint64_t hidden = 0;

    if (reader->numbers.size > 0 && needs_uint64(next_number(&reader->numbers), &hidden))
        pack_uint(&reader->out, hidden);
    else if (json_is_integer(number))
        pack_int(&reader->out, json_integer_value(number));
    else
        pack_double(&reader->out, json_real_value(number));
}

/* Empty if it is no string. */
static struct span string_of(const json_t *value)
{
    if (!json_is_string(value))
        return span_of("");
    return (struct span){json_string_value(value), json_string_length(value)};
}

static bool decode_bytes(struct reader *reader, const json_t *value, struct buf *bytes)
{
    bool decoded = json_is_string(value) && base64_decode(bytes, string_of(value));

    if (bytes->failed)
        reader->out.failed = true;
    return decoded;
}

static bool pack_bytes_form(struct reader *reader, const json_t *value)
{
    struct buf bytes = {0};
    bool valid = decode_bytes(reader, value, &bytes);

    pack_bin(&reader->out, buf_span(&bytes));
    buf_release(&bytes);
    return valid;
}

static bool pack_ext_form(struct reader *reader, const json_t *value)
{
    msgpack_packer packer = pack_into(&reader->out);
    const json_t *type = json_array_get(value, 0);
    json_int_t number = json_integer_value(type);
    uint64_t hidden = 0;
    struct buf bytes = {0};
    bool valid = json_array_size(value) == 2 && json_is_integer(type) && number >= INT8_MIN &&
                 number <= INT8_MAX && decode_bytes(reader, json_array_get(value, 1), &bytes);

    if (reader->numbers.size > 0 && needs_uint64(next_number(&reader->numbers), &hidden))
        valid = false;
    (void)msgpack_pack_ext_with_body(&packer, bytes.data, bytes.size, (int8_t)number);
    buf_release(&bytes);
    return valid;
}

static bool pack_float_form(struct reader *reader, const json_t *value)
{
    struct span name = string_of(value);

    if (span_is(name, "nan"))
        pack_double(&reader->out, (double)NAN);
    else if (span_is(name, "inf") || span_is(name, "-inf"))
        pack_double(&reader->out, name.data[0] == '-' ? -HUGE_VAL : HUGE_VAL);
    else
        return false;
    return true;
}

static bool parse_timestamp(struct span text, msgpack_timestamp *timestamp)
{
    struct tm date = {0};
    struct tm zone = {0};
    const char *rest = strptime(text.data, "%Y-%m-%d", &date);

    if (rest == NULL || *rest == '\0' || strchr("Tt ", *rest) == NULL)
        return false;
    rest = strptime(rest + 1, "%H:%M:%S", &date);
    if (rest == NULL)
        return false;
    if (rest[0] == '.' && is_digit(rest[1])) {
        rest++;
        for (uint32_t worth = SECOND / 10; is_digit(*rest); rest++, worth /= 10)
            timestamp->tv_nsec += (uint32_t)(*rest - '0') * worth;
    }
    rest = *rest == 'z' ? rest + 1 : strptime(rest, "%z", &zone);

    /* timegm would turn 30 February into a day in March. */
    const int day = date.tm_mday;
    const int second = date.tm_sec;
    date.tm_sec = 0;
    timestamp->tv_sec = timegm(&date) + second - zone.tm_gmtoff;
    return rest == text.data + text.size && date.tm_mday == day;
}

static bool pack_timestamp_form(struct reader *reader, const json_t *value)
{
    msgpack_packer packer = pack_into(&reader->out);
    msgpack_timestamp timestamp = {0};

    if (!parse_timestamp(string_of(value), &timestamp))
        return false;
    (void)msgpack_pack_timestamp(&packer, &timestamp);
    return true;
}

/* False if the object is an ordinary one. */
static bool pack_form(struct reader *reader, const json_t *object)
{
    static const struct {
        const char *key;
        bool (*pack)(struct reader *reader, const json_t *value);
        const char *problem;
    } forms[] = {
        {"$bytes", pack_bytes_form, "$bytes must be a string in base64"},
        {"$ext", pack_ext_form, "$ext must be a type from -128 to 127 and a string in base64"},
        {"$float", pack_float_form, "$float must be \"nan\", \"inf\" or \"-inf\""},
        {"$timestamp", pack_timestamp_form, "$timestamp must be like \"2001-02-03T04:05:06Z\""},
    };

    for (size_t i = 0; json_object_size(object) == 1 && i < COUNT_OF(forms); i++) {
        const json_t *value = json_object_get(object, forms[i].key);

        if (value == NULL)
            continue;
        if (!forms[i].pack(reader, value))
            reader->problem = forms[i].problem;
        return true;
    }
    return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than SCAN_DEPTH_MAX */
static void pack_json(struct reader *reader, json_t *value, unsigned depth)
{
    if (reader->problem != NULL || pack_form(reader, value))
        return;
    if (json_is_string(value)) {
        pack_str(&reader->out, string_of(value));
    } else if (json_is_number(value)) {
        pack_number(reader, value);
    } else if (json_is_boolean(value)) {
        pack_bool(&reader->out, json_is_true(value));
    } else if (json_is_null(value)) {
        pack_nil(&reader->out);
    } else if (depth == SCAN_DEPTH_MAX) {
        reader->problem = "the value is nested more than 30 deep";
    } else if (json_is_array(value)) {
        pack_array(&reader->out, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            pack_json(reader, json_array_get(value, i), depth + 1);
    } else {
        pack_map(&reader->out, json_object_size(value));
        for (void *at = json_object_iter(value); at != NULL;
             at = json_object_iter_next(value, at)) {
            pack_str(&reader->out, span_of(json_object_iter_key(at)));
            pack_json(reader, json_object_iter_value(at), depth + 1);
        }
    }
}

static void fail(struct mw_json_error *error, int code, const char *message)
{
    if (error != NULL)
        text_copy(error->message, sizeof(error->message), span_of(message));
    errno = code;
}

static void shorten_numbers(struct buf *out, struct span text)
{
    for (struct span rest = text; rest.size > 0;) {
        const char *start = rest.data;
        struct span number = next_number(&rest);
        size_t run = 0;

        buf_append(out, start, (size_t)(number.data - start));
        for (size_t i = 0; i < number.size; i++) {
            run = is_digit(number.data[i]) ? run + 1 : 0;
            if (run <= 2)
                buf_append(out, &number.data[i], 1);
        }
    }
}

static void replace_escaped_nuls(struct buf *text)
{
    const struct span nul = span_of("\\u0000");

    for (size_t at = 0; at + nul.size <= text->size; at++)
        if (memcmp(text->data + at, nul.data, nul.size) == 0)
            text->data[at + nul.size - 1] = '1';
}

/* jansson stops at the first thing that it cannot hold, as in the UUID 123e4567-e89b-..., before it
 * knows whether the text is JSON at all. A copy without such things lets it go on. Past its limit
 * of nesting nobody can tell, and the text has the benefit of the doubt. */
static bool has_json_syntax(struct span text)
{
    struct buf tamed = {0};
    json_error_t fault;

    shorten_numbers(&tamed, text);
    replace_escaped_nuls(&tamed);

    json_t *root = json_loadb(tamed.data, tamed.size, JSON_DECODE_ANY, &fault);
    json_decref(root);
    buf_release(&tamed);
    return root != NULL || json_error_code(&fault) == json_error_stack_overflow;
}

static int errno_for(const json_error_t *fault, struct span text)
{
    switch (json_error_code(fault)) {
    case json_error_out_of_memory:
        return ENOMEM;
    case json_error_stack_overflow:
    case json_error_null_byte_in_key:
    case json_error_duplicate_key:
    case json_error_numeric_overflow:
        return has_json_syntax(text) ? ERANGE : EINVAL;
    default:
        return EINVAL;
    }
}

static void fail_to_load(struct mw_json_error *error, const json_error_t *fault, struct span text)
{
    const int code = errno_for(fault, text);
    struct buf message = {0};

    buf_printf(&message, "line %d, column %d: ", fault->line, fault->column);
    text_escape(&message, span_of(fault->text));
    fail(error, code, buf_text(&message));
    buf_release(&message);
}

void *mw_json_to_msgpack(const char *text, size_t size, size_t *packed_size,
                         struct mw_json_error *error)
{
    const size_t mark = strlen(BYTE_ORDER_MARK);
    struct span input = {text != NULL ? text : "", text != NULL ? size : 0};
    struct reader reader = {0};
    json_error_t fault;

    if (input.size >= mark && memcmp(input.data, BYTE_ORDER_MARK, mark) == 0)
        input = (struct span){input.data + mark, input.size - mark};

    json_t *root = load(input, &fault);
    if (root == NULL && input.size > 0 && json_error_code(&fault) == json_error_numeric_overflow) {
        reader.numbers = input;
        root = load_hiding_uint64(input, &fault);
    }
    if (root == NULL) {
        fail_to_load(error, &fault, input);
        return NULL;
    }
    pack_json(&reader, root, 0);
    json_decref(root);
    if (reader.out.failed || reader.problem != NULL) {
        fail(error, reader.out.failed ? ENOMEM : ERANGE,
             reader.out.failed ? "out of memory" : reader.problem);
        buf_release(&reader.out);
    }
    *packed_size = reader.out.size;
    return reader.out.data;
}

bool mw_json_to_object(const char *text, size_t size, msgpack_zone *zone, msgpack_object *object,
                       struct mw_json_error *error)
{
    size_t packed_size = 0;
    char *packed = mw_json_to_msgpack(text, size, &packed_size, error);

    if (packed == NULL)
        return false;

    /* The object's strings point into the bytes, so the zone keeps them. */
    if (!msgpack_zone_push_finalizer(zone, free, packed))
        free(packed);
    else if (msgpack_unpack(packed, packed_size, NULL, zone, object) == MSGPACK_UNPACK_SUCCESS)
        return true;
    fail(error, ENOMEM, "out of memory");
    return false;
}
