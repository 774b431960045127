/* events.h: GET /events, as server-sent events. */
#ifndef MW_SERVICES_GATEWAY_EVENTS_H
#define MW_SERVICES_GATEWAY_EVENTS_H

#include "services/gateway/exchange.h"

void events_serve(struct exchange *exchange);

/* For a stream that has begun: after its writes, at its alarm, and when the gateway stops. */
void events_note_backlog(struct exchange *exchange);
void events_keep_alive(struct exchange *exchange);
void events_end(struct exchange *exchange);

#endif
