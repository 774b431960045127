/* events.h: GET /events, as server-sent events. */
#ifndef MW_SERVICES_GATEWAY_EVENTS_H
#define MW_SERVICES_GATEWAY_EVENTS_H

#include "services/gateway/exchange.h"

void events_serve(struct exchange *exchange);

/* For a stream that has begun: after its writes, at its alarm, and when the gateway stops. */
void events_continue(struct exchange *exchange);
void events_keep_alive(struct exchange *exchange);
void events_end(struct exchange *exchange); /* once it has written the events that it has */

#endif
