/* events.h: GET /events, as server-sent events. */
#ifndef MW_SERVICES_GATEWAY_EVENTS_H
#define MW_SERVICES_GATEWAY_EVENTS_H

#include "services/gateway/exchange.h"

void events_serve(struct exchange *exchange);

/* A stream ends once what it holds has been sent. These accept an exchange that has none. */
void events_end(struct exchange *exchange);
void events_release(struct exchange *exchange);

void events_end_all(void);

#endif
