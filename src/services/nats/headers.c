/* headers.c: read a request's headers, whose names may be in any letter case. Runs in the
 * bridge. */
#include "services/nats/headers.h"

#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "services/nats/protocol.h"
#include "wire/pack.h"
#include "wire/read.h"

/* Headers that go into `meta`, under these spellings. */
static const char *const carried[] = {"traceparent", "tracestate", "x-request-id"};

#define META_TOO_LARGE "the headers that are carried as meta take more than 4096 bytes"

/* The members of `meta`, encoded, before their count is known. */
struct members {
    struct buf encoded;
    size_t count;
};

static const char *read_meta(struct members *members, const char *text)
{
    struct span meta = {0};
    char *packed = mw_json_to_msgpack(text, strlen(text), &meta.size, NULL);
    const char *fault = NULL;
    uint32_t count = 0;

    meta.data = packed;
    if (packed != NULL && meta.size > META_MAX)
        fault = META_TOO_LARGE;
    else if (packed == NULL || !message_meta_is_valid(meta) || !read_map(&meta, &count))
        fault = HEADER_META " must be a JSON object of strings";
    else
        buf_append(&members->encoded, meta.data, meta.size);
    members->count += count;
    free(packed);
    return fault;
}

static bool read_probe(struct headers *headers, const char *type)
{
    const size_t size = strlen(PROBE_LOAD_TYPE);

    if (strncmp(type, PROBE_LOAD_TYPE, size) == 0)
        headers->prober_load = type[size] - '0';
    return strncmp(type, PROBE_TYPE, strlen(PROBE_TYPE)) == 0;
}

static const char *read_header(struct headers *headers, struct members *meta, const char *name,
                               const char *text)
{
    if (strcasecmp(name, HEADER_CONTENT_TYPE) == 0 && read_probe(headers, text))
        return "a probe is not run";
    if (strcasecmp(name, HEADER_CONTENT_TYPE) == 0)
        return body_format_named(text, &headers->format) ? NULL : MEDIA_TYPE_REFUSAL;
    if (strcasecmp(name, HEADER_TIMEOUT) == 0)
        return body_read_timeout(text, &headers->timeout_ns);
    if (strcasecmp(name, HEADER_META) == 0)
        return read_meta(meta, text);
    if (strcasecmp(name, HEADER_PULSE) == 0)
        headers->wants_pulses = true;
    if (strcasecmp(name, HEADER_CANCEL) == 0)
        headers->may_cancel = true;
    if (strcasecmp(name, HEADER_RESEND) == 0)
        headers->would_resend = true;
    if (strcasecmp(name, HEADER_STREAM) == 0)
        headers->wants_stream = true;
    if (strcasecmp(name, HEADER_TYPED) == 0)
        headers->typed = true;
    if (strcasecmp(name, HEADER_KWARGS) == 0)
        headers->has_kwargs = true;
    for (size_t i = 0; i < COUNT_OF(carried); i++) {
        if (strcasecmp(name, carried[i]) == 0 && text_is_utf8(span_of(text))) {
            pack_key_text(&meta->encoded, carried[i], text);
            meta->count++;
        }
    }
    return NULL;
}

const char *headers_read(natsMsg *message, struct headers *headers)
{
    const char **names = NULL;
    const char *fault = NULL;
    struct members meta = {0};
    int count = 0;

    *headers = (struct headers){.format = BODY_JSON};
    natsStatus status = natsMsgHeader_Keys(message, &names, &count);
    if (status != NATS_OK)
        return status == NATS_NOT_FOUND ? NULL : "the headers cannot be read";
    /* All are read, so that even a refusal is in the caller's format. */
    for (int i = 0; i < count; i++) {
        const char *text = NULL;

        if (natsMsgHeader_Get(message, names[i], &text) == NATS_OK && text != NULL) {
            const char *this_fault = read_header(headers, &meta, names[i], text);

            fault = fault != NULL ? fault : this_fault;
        }
    }
    free((void *)names);
    if (meta.count > 0)
        pack_map(&headers->meta, meta.count);
    buf_append(&headers->meta, meta.encoded.data, meta.encoded.size);
    if (meta.encoded.failed || headers->meta.failed)
        abort();
    buf_release(&meta.encoded);
    if (fault == NULL && (headers->typed || headers->has_kwargs) && headers->format != BODY_MSGPACK)
        return HEADER_TYPED " and " HEADER_KWARGS " need the Content-Type application/msgpack";
    return fault == NULL && headers->meta.size > META_MAX ? META_TOO_LARGE : fault;
}
