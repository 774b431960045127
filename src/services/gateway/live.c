/* live.c: begin, pace and keep open the replies that have no known end. Runs in the gateway. */
#include "services/gateway/live.h"

#define AHEAD_BYTES (64 * KIB)
#define HEARTBEAT_NS (15 * SECOND)

void live_start(struct http *http, const char *media_type)
{
    http_add_header(http, "Cache-Control", "no-store");
    http_add_header(http, "X-Accel-Buffering", "no");
    http_start_stream(http, HTTP_STATUS_OK, media_type);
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
