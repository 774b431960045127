/* site.h: a listener that serves a pool's web application, and none of the gateway's own routes. */
#ifndef MW_SERVICES_GATEWAY_SITE_SITE_H
#define MW_SERVICES_GATEWAY_SITE_SITE_H

#include "services/gateway/http.h"

extern const struct http_handler site_handler;

/* In the template. False, after mw_boot_error, if the settings cannot be used. */
bool site_check(void);

void site_open(struct ev_loop *loop);
void site_reload(void);
void site_close(void); /* after its clients */

#endif
