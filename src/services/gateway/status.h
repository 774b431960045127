/* status.h: HTTP's status codes. */
#ifndef MW_SERVICES_GATEWAY_STATUS_H
#define MW_SERVICES_GATEWAY_STATUS_H

#include <mwpool/error.h>

enum {
    STATUS_LIMIT = 600,
};

/* Such as "404 Not Found", for any from 200 up to the limit. It lasts until the next call. */
const char *status_line(unsigned status);

/* For an error whose handler chose none. */
unsigned status_of(enum mw_code code);

#endif
