/* backlog.c: hold a reply for a slow reader, so that its worker need not. Runs in the gateway. */
#include "services/gateway/site/backlog.h"

#define MEMORY_BYTES MIB               /* of output, before more goes to the spool */
#define FEED_BYTES (128 * KIB)         /* from there in a turn, once less than this is left */
#define SCARCE_BYTES (16 * KIB)        /* in place of both, while memory is short */
#define SPOOLED_BYTES_MAX (1024 * MIB) /* an endless reply must be held back somewhere */

static uint64_t spooled(const struct backlog *backlog)
{
    return backlog->file.size - backlog->file.read_size;
}

uint64_t backlog_size(const struct backlog *backlog)
{
    return spooled(backlog) + backlog->overflow.size;
}

bool backlog_is_empty(const struct backlog *backlog)
{
    return backlog_size(backlog) == 0 && !backlog->overflow.failed;
}

static bool spool(struct backlog *backlog, const struct caller *caller, struct span bytes)
{
    return spooled(backlog) + bytes.size <= SPOOLED_BYTES_MAX &&
           spool_write(&backlog->file, caller, bytes) == SPOOL_OK;
}

void backlog_add(struct backlog *backlog, struct http *http, const struct caller *caller,
                 struct span bytes)
{
    const size_t size = output_size(&http->client.output) + bytes.size;

    if (bytes.size == 0)
        return;
    if (backlog_is_empty(backlog)) {
        if (size <= (clients_memory_is_short() ? SCARCE_BYTES : MEMORY_BYTES)) {
            http_write(http, bytes);
            return;
        }
        client_wake(&http->client);
    }
    if (backlog->overflow.size > 0 || backlog->overflow.failed || !spool(backlog, caller, bytes))
        buf_append(&backlog->overflow, bytes.data, bytes.size);
}

bool backlog_feed(struct backlog *backlog, struct http *http, const struct caller *caller)
{
    const size_t step = clients_memory_is_short() ? SCARCE_BYTES : FEED_BYTES;
    struct buf bytes = {0};

    if (backlog->overflow.failed)
        return false;
    if (backlog_is_empty(backlog) || output_size(&http->client.output) >= step)
        return true;
    if (spooled(backlog) == 0) {
        http_write_stream(http, &backlog->overflow);
        return true;
    }

    const bool is_read = spool_read(&backlog->file, &bytes, step);
    http_write_stream(http, &bytes);
    if (spooled(backlog) == 0)
        spool_release(&backlog->file);
    else if (backlog->overflow.size > 0 && spool(backlog, caller, buf_span(&backlog->overflow)))
        buf_release(&backlog->overflow);
    return is_read;
}

/* All of it counts then, so that the router sees the reader get on. */
size_t backlog_pressure(const struct backlog *backlog, const struct http *http)
{
    if (backlog->overflow.size == 0)
        return 0;
    return output_size(&http->client.output) + backlog_size(backlog);
}

void backlog_release(struct backlog *backlog)
{
    spool_release(&backlog->file);
    buf_release(&backlog->overflow);
}
