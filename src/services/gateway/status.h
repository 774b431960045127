/* status.h: HTTP's status codes. */
#ifndef MW_SERVICES_GATEWAY_STATUS_H
#define MW_SERVICES_GATEWAY_STATUS_H

#include <mwpool/error.h>
#include <stdbool.h>

enum {
    STATUS_LIMIT = 1000,
};

/* Such as "404 Not Found", for any from 100 up to the limit. It lasts until the next call. */
const char *status_line(unsigned status);

/* For an error whose handler chose none. */
unsigned status_of(enum mw_code code);

/* The value of Retry-After for an error, or NULL if it gets none. */
const char *status_retry_after(unsigned status, enum mw_code code, bool started);

#endif
