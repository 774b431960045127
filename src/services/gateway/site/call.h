/* call.h: the call that takes a site's request to a worker. */
#ifndef MW_SERVICES_GATEWAY_SITE_CALL_H
#define MW_SERVICES_GATEWAY_SITE_CALL_H

#include "services/gateway/site/request.h"

/* For a request that is whole. What comes back goes to reply.h. */
void call_start(struct site_request *request);

/* Frees what its connection keeps from one call to the next. */
void call_release(struct site_request *request);

#endif
