/* metrics.h: GET /metrics, in Prometheus's text format. */
#ifndef MW_SERVICES_GATEWAY_METRICS_H
#define MW_SERVICES_GATEWAY_METRICS_H

#include "services/gateway/exchange.h"

void metrics_serve(struct exchange *exchange);

#endif
