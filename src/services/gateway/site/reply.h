/* reply.h: the reply to a site's request. Whichever of these ends it also finishes the request. */
#ifndef MW_SERVICES_GATEWAY_SITE_REPLY_H
#define MW_SERVICES_GATEWAY_SITE_REPLY_H

#include "services/gateway/site/request.h"

/* Takes an encoded piece from the application: an item of the call, or its result. */
void reply_take(struct site_request *request, struct span encoded, bool is_last);

/* Nothing more will come from the application, or is wanted. If the reply has not started, it is a
 * page that says only this status; otherwise it ends with what there is. */
void reply_give_up(struct site_request *request, unsigned status);

/* Before the application has heard of it: a page that also says what is wrong with the request. */
void reply_refuse(struct site_request *request, unsigned status, const char *why);

/* As reply_give_up, with a 503 that says when to try again. */
void reply_unavailable(struct site_request *request, enum mw_code code, bool started);

/* Call in each of the client's turns. */
void reply_continue(struct site_request *request);

/* The client has left. */
void reply_abandon(struct site_request *request);

#endif
