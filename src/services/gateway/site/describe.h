/* describe.h: a site's request as its application is to see it. */
#ifndef MW_SERVICES_GATEWAY_SITE_DESCRIBE_H
#define MW_SERVICES_GATEWAY_SITE_DESCRIBE_H

#include "services/gateway/site/request.h"
#include "wire/web.h"

/* For a request that is whole. What it gives lasts until the next call. False if there is no
 * memory. */
bool describe_request(struct site_request *request, struct web_request *described);

#endif
