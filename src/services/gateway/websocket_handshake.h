/* websocket_handshake.h: the request that asks for a WebSocket, and the proof that accepts it. */
#ifndef MW_SERVICES_GATEWAY_WEBSOCKET_HANDSHAKE_H
#define MW_SERVICES_GATEWAY_WEBSOCKET_HANDSHAKE_H

#include "services/gateway/http.h"

/* Whether the request asks for one, rightly or not. */
bool websocket_is_asked(const struct http *http);

/* For a request that asks: 0, or the status that must refuse it, with the cause in `why`. It then
 * adds the headers that such a reply needs. */
unsigned websocket_check_handshake(struct http *http, const char **why);

/* For a correct handshake, before http_switch: adds the headers that accept it. */
void websocket_add_acceptance(struct http *http);

#endif
