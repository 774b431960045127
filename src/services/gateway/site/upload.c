/* upload.c: gather a request's body, in memory or in the spool. Runs in the gateway. */
#include "services/gateway/site/upload.h"

#include "wire/web.h"

#define TRIFLING_BYTES (16 * KIB) /* not worth a file, however short memory is */

static const unsigned statuses[] = {
    [SPOOL_OK] = 0,
    [SPOOL_OVER_BUDGET] = HTTP_STATUS_SERVICE_UNAVAILABLE,
    [SPOOL_DISK_FULL] = HTTP_STATUS_INSUFFICIENT_STORAGE,
    [SPOOL_BROKEN] = HTTP_STATUS_INTERNAL_SERVER_ERROR,
};

static bool is_too_large(uint64_t size)
{
    return size > MIN(settings.max_body, MAX(settings.site.max_spool, WEB_BODY_INLINE_MAX));
}

unsigned upload_check(const struct http *http, const struct caller *caller)
{
    if (is_too_large(http->content_length))
        return HTTP_STATUS_PAYLOAD_TOO_LARGE;
    if (http->content_length <= WEB_BODY_INLINE_MAX)
        return 0;
    return statuses[spool_check_room(caller, http->content_length)];
}

static bool stays_in_memory(const struct upload *upload, const struct http *http)
{
    const uint64_t size = MAX(upload->size, http->content_length);

    return !upload->file.is_named && size <= WEB_BODY_INLINE_MAX &&
           (size <= TRIFLING_BYTES || !clients_memory_is_short());
}

static unsigned flush(struct upload *upload, const struct caller *caller)
{
    if (!upload->file.is_named || upload->bytes.size == 0)
        return 0;

    const enum spool_outcome outcome = spool_write(&upload->file, caller, buf_span(&upload->bytes));
    buf_release(&upload->bytes);
    return statuses[outcome];
}

/* Small pieces are gathered first, or each chunk of a byte would cost a system call. */
unsigned upload_add(struct upload *upload, const struct http *http, const struct caller *caller,
                    struct span piece)
{
    upload->size += piece.size;
    if (is_too_large(upload->size))
        return HTTP_STATUS_PAYLOAD_TOO_LARGE;
    upload->file.is_named = !stays_in_memory(upload, http);
    if (upload->file.is_named && upload->bytes.size == 0 && piece.size >= TRIFLING_BYTES)
        return statuses[spool_write(&upload->file, caller, piece)];
    buf_append(&upload->bytes, piece.data, piece.size);
    if (upload->bytes.failed)
        return HTTP_STATUS_SERVICE_UNAVAILABLE;
    return upload->bytes.size >= TRIFLING_BYTES ? flush(upload, caller) : 0;
}

unsigned upload_end(struct upload *upload, const struct caller *caller)
{
    const unsigned status = flush(upload, caller);

    spool_finish(&upload->file);
    return status;
}

void upload_release(struct upload *upload)
{
    buf_release(&upload->bytes);
    spool_release(&upload->file);
    upload->size = 0;
}
