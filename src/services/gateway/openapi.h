/* openapi.h: GET /openapi.json. */
#ifndef MW_SERVICES_GATEWAY_OPENAPI_H
#define MW_SERVICES_GATEWAY_OPENAPI_H

#include "services/gateway/exchange.h"

void openapi_serve(struct exchange *exchange);

/* openapi.json, as the build embeds it. */
extern const unsigned char openapi_base[];
extern const size_t openapi_base_size;

#endif
