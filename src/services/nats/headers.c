/* headers.c: read a request's headers, whose names may be in any letter case. Runs in the
 * bridge. */
#include "services/nats/headers.h"

#include <stdlib.h>
#include <strings.h>

#include "services/common/util.h"
#include "services/nats/protocol.h"

#define TIMEOUT_MAX_MS (365LL * 86400 * 1000)
#define META_MAX 4096

/* Headers that go into `meta`, under these spellings. */
static const char *const carried[] = {"traceparent", "tracestate", "x-request-id"};

static msgpack_zone *zone_of(struct headers *headers)
{
    if (headers->zone == NULL)
        headers->zone = must(msgpack_zone_new(1024));
    return headers->zone;
}

static void add_meta(struct headers *headers, const msgpack_object_kv *members, size_t count)
{
    const msgpack_object_map old = headers->meta.via.map;
    msgpack_object_kv *all =
        must(msgpack_zone_malloc(zone_of(headers), (old.size + count + 1) * sizeof(*all)));

    for (size_t i = 0; i < old.size + count; i++)
        all[i] = i < old.size ? old.ptr[i] : members[i - old.size];
    headers->meta = mw_map(all, old.size + count);
}

static const char *read_meta(struct headers *headers, const char *text)
{
    static const char fault[] = HEADER_META " must be a JSON object of strings";
    msgpack_object meta;

    if (!mw_json_to_object(text, strlen(text), zone_of(headers), &meta, NULL) ||
        meta.type != MSGPACK_OBJECT_MAP)
        return fault;
    for (uint32_t i = 0; i < meta.via.map.size; i++)
        if (meta.via.map.ptr[i].val.type != MSGPACK_OBJECT_STR)
            return fault;
    add_meta(headers, meta.via.map.ptr, meta.via.map.size);
    return NULL;
}

static const char *read_timeout(struct headers *headers, const char *text)
{
    char *end = NULL;
    long long timeout_ms = strtoll(text, &end, 10);

    if (*end != '\0' || timeout_ms < 1 || timeout_ms > TIMEOUT_MAX_MS)
        return HEADER_TIMEOUT " must be a whole number of milliseconds, from 1 to a year";
    headers->timeout_ms = timeout_ms;
    return NULL;
}

static const char *read_header(struct headers *headers, const char *name, const char *text)
{
    if (strcasecmp(name, HEADER_CONTENT_TYPE) == 0)
        return old_body_format_named(text, &headers->format)
                   ? NULL
                   : "Content-Type must be application/json, application/msgpack or "
                     "application/octet-stream";
    if (strcasecmp(name, HEADER_TIMEOUT) == 0)
        return read_timeout(headers, text);
    if (strcasecmp(name, HEADER_META) == 0)
        return read_meta(headers, text);
    if (strcasecmp(name, HEADER_PULSE) == 0)
        headers->wants_pulses = true;
    if (strcasecmp(name, HEADER_TYPED) == 0)
        headers->typed = true;
    if (strcasecmp(name, HEADER_KWARGS) == 0)
        headers->has_kwargs = true;
    for (size_t i = 0; i < COUNT_OF(carried); i++)
        if (strcasecmp(name, carried[i]) == 0 && mw_is_utf8(text, strlen(text)))
            add_meta(headers, &(msgpack_object_kv){mw_text(carried[i]), mw_text(text)}, 1);
    return NULL;
}

static bool meta_fits(msgpack_object meta)
{
    msgpack_sbuffer encoded = {0};

    if (meta.type == MSGPACK_OBJECT_NIL)
        return true;
    encode(&encoded, meta);
    msgpack_sbuffer_destroy(&encoded);
    return encoded.size <= META_MAX;
}

const char *headers_read(natsMsg *message, struct headers *headers)
{
    const char **names = NULL;
    const char *fault = NULL;
    int count = 0;

    *headers = (struct headers){.format = BODY_JSON, .meta = mw_nil()};
    natsStatus status = natsMsgHeader_Keys(message, &names, &count);
    if (status != NATS_OK)
        return status == NATS_NOT_FOUND ? NULL : "the headers cannot be read";
    /* All are read, so that even a refusal is in the caller's format. */
    for (int i = 0; i < count; i++) {
        const char *text = NULL;

        if (natsMsgHeader_Get(message, names[i], &text) == NATS_OK && text != NULL) {
            const char *this_fault = read_header(headers, names[i], text);

            fault = fault != NULL ? fault : this_fault;
        }
    }
    free((void *)names);
    if (fault == NULL && (headers->typed || headers->has_kwargs) && headers->format != BODY_MSGPACK)
        return HEADER_TYPED " and " HEADER_KWARGS " need the Content-Type application/msgpack";
    if (fault == NULL && !meta_fits(headers->meta))
        return "the headers that are carried as meta take more than 4096 bytes";
    return fault;
}

void headers_release(struct headers *headers)
{
    if (headers->zone != NULL)
        msgpack_zone_free(headers->zone);
    headers->zone = NULL;
}
