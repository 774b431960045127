/* metrics.h: GET /metrics, in Prometheus's text format. */
#ifndef MW_GATEWAY_METRICS_H
#define MW_GATEWAY_METRICS_H

#include "gateway/exchange.h"

void metrics_serve(struct exchange *exchange);

#endif
