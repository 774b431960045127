/* upload.h: a request's body, which is read to its end before any worker hears of it. */
#ifndef MW_SERVICES_GATEWAY_SITE_UPLOAD_H
#define MW_SERVICES_GATEWAY_SITE_UPLOAD_H

#include "services/gateway/site/spool.h"

/* A zeroed one is empty. */
struct upload {
    uint64_t size;
    struct buf bytes;       /* all of a short one */
    struct spool_file file; /* or else */
};

/* These return 0, or the status to refuse the request with. The first is for its head. */
unsigned upload_check(const struct http *http, const struct caller *caller);
unsigned upload_add(struct upload *upload, const struct http *http, const struct caller *caller,
                    struct span piece);
unsigned upload_end(struct upload *upload, const struct caller *caller);

void upload_release(struct upload *upload);

#endif
