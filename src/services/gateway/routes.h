/* routes.h: the gateway's own paths. */
#ifndef MW_SERVICES_GATEWAY_ROUTES_H
#define MW_SERVICES_GATEWAY_ROUTES_H

#include "services/gateway/http.h"

extern const struct http_handler routes_handler;

/* Ends the requests of callers whose tokens a reload has removed. */
void routes_check_callers(void);

#endif
