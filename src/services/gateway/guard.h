/* guard.h: who may ask, and for what. Each check returns false if it has refused the request. */
#ifndef MW_SERVICES_GATEWAY_GUARD_H
#define MW_SERVICES_GATEWAY_GUARD_H

#include "services/gateway/exchange.h"

/* That it has a token, if one is needed, and does not come from a web page. */
bool guard_check_caller(struct exchange *exchange);

/* That `allow`, if there is such a list, has a glob for the method. */
bool guard_check_listed(struct exchange *exchange, const char *method);

/* That the client may call the method with parameters of its own. guard_permits only says. */
bool guard_permits(const char *method);
bool guard_check_call(struct exchange *exchange, const char *method);

/* The same, for a method that a job would run. */
bool guard_check_job(struct exchange *exchange, msgpack_object method);

#endif
