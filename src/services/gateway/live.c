/* live.c: begin, pace and keep open the replies that have no known end. Runs in the gateway. */
#include "services/gateway/live.h"

#define AHEAD_BYTES (64 * KIB)
#define HEARTBEAT_NS (15 * SECOND)

/* Events are always UTF-8, but some clients read any text that does not say so as Latin-1. */
void live_start(struct http *http, enum stream_format format)
{
    const char *type = format == STREAM_EVENTS ? EVENTS_TYPE "; charset=utf-8" : LINES_TYPE;

    http_add_header(http, "Cache-Control", "no-store");
    http_add_header(http, "X-Accel-Buffering", "no");
    http_start_stream(http, HTTP_STATUS_OK, type);
}

bool live_has_room(const struct http *http)
{
    return output_size(&http->client.output) < AHEAD_BYTES;
}

void live_expect_silence(struct http *http)
{
    http_set_alarm(http, HEARTBEAT_NS);
}

void live_keep_alive(struct http *http)
{
    struct buf comment = {0};

    buf_printf(&comment, ":\n\n");
    http_write_stream(http, &comment);
    live_expect_silence(http);
}
