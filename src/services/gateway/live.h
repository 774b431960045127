/* live.h: a reply that its reader is to get as it is made, whatever it holds. Write it with
 * http_write_stream, from the client's turns and while it has room, and end it with
 * http_end_stream. A client that reads none of it for send_timeout is closed. */
#ifndef MW_SERVICES_GATEWAY_LIVE_H
#define MW_SERVICES_GATEWAY_LIVE_H

#include "services/gateway/accept.h"
#include "services/gateway/http.h"

/* Sends the head, which tells proxies neither to gather nor to keep what follows. */
void live_start(struct http *http, enum stream_format format);

/* Once it has none, the client gets a turn when its reader has taken some. */
bool live_has_room(const struct http *http);

/* For server-sent events, so that proxies leave a quiet stream open. The first sets the alarm, and
 * the second is for when it rings: it writes a comment, and sets it again. */
void live_expect_silence(struct http *http);
void live_keep_alive(struct http *http);

#endif
