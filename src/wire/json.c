/* json.c: the public conversions, each of a whole value at once. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "wire/json_stream.h"
#include "wire/pack.h"

static _Thread_local struct mw_json_error last_error;

const char *mw_json_last_error(void)
{
    return last_error.message;
}

static char *fail(int failure, const char *why)
{
    if (failure != ERANGE)
        why = failure == ENOMEM ? "does not fit in memory" : "is malformed, or nests too deep";
    (void)snprintf(last_error.message, sizeof(last_error.message), "the value %s", why);
    errno = failure;
    return NULL;
}

char *mw_json_from_msgpack(const void *data, size_t size, unsigned flags)
{
    struct json_writer writer = {.rest = {data, size}, .flags = flags};
    struct buf text = {0};
    int failure = data != NULL ? json_writer_next(&writer, &text, SIZE_MAX) : EINVAL;

    buf_append(&text, "", 1);
    if (failure == 0 && !text.failed)
        return text.data;
    buf_release(&text);
    return fail(failure != 0 ? failure : ENOMEM, writer.why);
}

char *mw_json_from_object(const msgpack_object *object, unsigned flags)
{
    struct buf packed = {0};
    msgpack_packer packer = pack_into(&packed);
    char *text = NULL;

    if (object != NULL && msgpack_pack_object(&packer, *object) == 0)
        text = mw_json_from_msgpack(packed.data, packed.size, flags);
    else
        text = fail(packed.failed ? ENOMEM : EINVAL, NULL);
    buf_release(&packed);
    return text;
}

static void explain(struct mw_json_error *error, const char *message)
{
    if (error != NULL)
        text_copy(error->message, sizeof(error->message), span_of(message));
}

void *mw_json_to_msgpack(const char *text, size_t size, size_t *packed_size,
                         struct mw_json_error *error)
{
    struct json_reader *reader = json_reader_create(SIZE_MAX);
    struct buf packed = {0};
    int failure = ENOMEM;

    if (reader != NULL) {
        (void)json_reader_feed(reader, (struct span){text, text != NULL ? size : 0});
        failure = json_reader_finish(reader, &packed);
    }
    if (failure != 0)
        explain(error, reader != NULL ? json_reader_error(reader) : "out of memory");
    json_reader_destroy(&reader);
    if (failure != 0)
        errno = failure;
    *packed_size = packed.size;
    return packed.data;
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
    explain(error, "out of memory");
    errno = ENOMEM;
    return false;
}
