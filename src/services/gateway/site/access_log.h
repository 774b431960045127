/* access_log.h: a site's access log, in the combined format. Lines are gathered for a moment, and
 * never waited for: what a full pipe or disk does not take is dropped, and counted in the log. */
#ifndef MW_SERVICES_GATEWAY_SITE_ACCESS_LOG_H
#define MW_SERVICES_GATEWAY_SITE_ACCESS_LOG_H

#include "services/gateway/http.h"

/* Sets errno if not. */
bool access_log_can_be_opened(void);

void access_log_open(struct ev_loop *loop);
void access_log_reopen(void); /* once the settings have changed */
void access_log_close(void);

/* `status` is 0 if the client left before it had one, and `size` is of the reply's body. */
void access_log_add(const struct http *http, const struct address *client, unsigned status,
                    uint64_t size);

#endif
