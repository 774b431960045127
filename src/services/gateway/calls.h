/* calls.h: POST /call/METHOD. */
#ifndef MW_SERVICES_GATEWAY_CALLS_H
#define MW_SERVICES_GATEWAY_CALLS_H

#include "services/gateway/exchange.h"

void calls_serve(struct exchange *exchange);

#endif
