/* events.h: GET /events, as server-sent events. */
#ifndef MW_SERVICES_GATEWAY_EVENTS_H
#define MW_SERVICES_GATEWAY_EVENTS_H

#include "services/gateway/exchange.h"

void events_serve(struct exchange *exchange);

/* Each stream ends once it has written the events that it has. */
void events_end_all(void);

#endif
