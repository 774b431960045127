/* body.c: convert payloads to parameters and answers to replies. Runs in a service's worker. */
#include "services/nats/old_body.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static const struct {
    const char *name;
    enum body_format format;
} media_types[] = {
    [BODY_JSON] = {"application/json", BODY_JSON},
    [BODY_MSGPACK] = {"application/msgpack", BODY_MSGPACK},
    [BODY_BYTES] = {"application/octet-stream", BODY_BYTES},
    {"application/x-msgpack", BODY_MSGPACK},
    {"application/vnd.msgpack", BODY_MSGPACK},
};

bool old_body_format_named(const char *media_type, enum body_format *format)
{
    const char *name = media_type + strspn(media_type, " \t");
    size_t size = strcspn(name, " \t;,");

    for (size_t i = 0; i < sizeof(media_types) / sizeof(media_types[0]); i++) {
        if (strlen(media_types[i].name) == size &&
            strncasecmp(name, media_types[i].name, size) == 0) {
            *format = media_types[i].format;
            return true;
        }
    }
    return false;
}

const char *old_body_media_type(enum body_format format)
{
    return media_types[format].name;
}

static struct body join(enum body_format format, const char *head, size_t head_size,
                        const void *middle, size_t middle_size, const char *tail)
{
    size_t size = head_size + middle_size + strlen(tail);
    char *data = malloc(size + 1);

    if (data == NULL)
        return (struct body){.format = format};
    char *next = mempcpy(data, head, head_size);
    if (middle_size > 0)
        next = mempcpy(next, middle, middle_size);
    memcpy(next, tail, strlen(tail) + 1);
    return (struct body){data, size, format};
}

static enum mw_code explain(struct mw_json_error *why, enum mw_code code, const char *sentence)
{
    (void)snprintf(why->message, sizeof(why->message), "%s", sentence);
    return code;
}

static struct body one_binary_argument(const char *data, size_t size)
{
    const char head[] = {
        '\x91', '\xc6', (char)(size >> 24), (char)(size >> 16), (char)(size >> 8), (char)size};

    return join(BODY_MSGPACK, head, sizeof(head), data, size, "");
}

static enum mw_code convert(enum body_format format, const char *data, size_t size,
                            struct body *params, struct mw_json_error *why)
{
    struct mw_json_error fault;

    if (format == BODY_BYTES) {
        *params = one_binary_argument(data, size);
    } else if (size == 0) {
        *params = join(BODY_MSGPACK, "\x90", 1, NULL, 0, "");
    } else if (format == BODY_MSGPACK) {
        *params = join(BODY_MSGPACK, data, size, NULL, 0, "");
    } else {
        params->data = mw_json_to_msgpack(data, size, &params->size, &fault);
        if (params->data == NULL && errno != ENOMEM) {
            size_t length = strnlen(fault.message, sizeof(fault.message) - 32);

            while (!mw_is_utf8(fault.message, length))
                length--;
            (void)snprintf(why->message, sizeof(why->message), "cannot read the JSON: %.*s",
                           (int)length, fault.message);
            return MW_BAD_REQUEST;
        }
    }
    return params->data != NULL ? MW_OK : explain(why, MW_OVERLOADED, "out of memory");
}

enum mw_code body_read_params(enum body_format format, const char *data, size_t size,
                              struct body *params, struct mw_json_error *why)
{
    *params = (struct body){.format = BODY_MSGPACK};

    enum mw_code code = convert(format, data, size, params, why);
    if (code != MW_OK)
        return code;
    code = mw_service_check_params(params->data, params->size);
    if (code == MW_OK)
        return MW_OK;
    free(params->data);
    *params = (struct body){.format = BODY_MSGPACK};
    if (code == MW_TOO_LARGE)
        return explain(why, code, "the parameters are nested too deep");
    return explain(why, code,
                   format == BODY_JSON ? "the parameters must be a JSON array or object"
                                       : "the parameters must be one MessagePack array or map");
}

static struct body wrap(enum body_format format, bool is_error, const void *encoded, size_t size)
{
    const char *head = is_error ? "\201\245error" : "\201\246result";

    if (format == BODY_MSGPACK)
        return join(format, head, strlen(head), encoded, size, "");

    char *json = mw_json_from_msgpack(encoded, size, MW_JSON_COMPACT);
    if (json == NULL)
        return (struct body){.format = BODY_JSON};
    head = is_error ? "{\"error\":" : "{\"result\":";
    struct body body = join(BODY_JSON, head, strlen(head), json, strlen(json), "}\n");
    free(json);
    return body;
}

struct body body_of_result(enum body_format format, const void *encoded, size_t size)
{
    const char *bytes = encoded;
    unsigned bin_kind = (unsigned char)bytes[0] - 0xc4U; /* bin 8, 16 and 32 follow each other */

    if (format != BODY_BYTES || bin_kind > 2)
        return wrap(format, false, encoded, size);

    size_t head_size = 1 + ((size_t)1 << bin_kind);
    return join(BODY_BYTES, "", 0, bytes + head_size, size - head_size, "");
}

struct body body_of_answer(enum body_format format, const struct mw_answer *answer)
{
    size_t size;
    const void *encoded = mw_answer_result_bytes(answer, &size);

    if (encoded != NULL)
        return body_of_result(format, encoded, size);
    encoded = mw_answer_error_bytes(answer, &size);
    return wrap(format, true, encoded, size);
}

struct body old_body_of_error(enum body_format format, enum mw_code code, bool started,
                              const char *message)
{
    struct body body = {.format = format};
    msgpack_sbuffer encoded;
    msgpack_packer packer;

    msgpack_sbuffer_init(&encoded);
    msgpack_packer_init(&packer, &encoded, msgpack_sbuffer_write);
    if (msgpack_pack_object(&packer, MW_MAP({mw_text("code"), mw_text(mw_code_name(code))},
                                            {mw_text("message"), mw_text(message)},
                                            {mw_text("started"), mw_bool(started)})) == 0)
        body = wrap(format, true, encoded.data, encoded.size);
    msgpack_sbuffer_destroy(&encoded);
    return body;
}
