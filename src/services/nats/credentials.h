/* credentials.h: read who we are from the listener's settings and the files that they name. */
#ifndef MW_SERVICES_NATS_CREDENTIALS_H
#define MW_SERVICES_NATS_CREDENTIALS_H

#include "base/buf.h"
#include "services/nats/dial.h"

enum {
    CREDENTIALS_TEXTS_MAX = 32,
};

struct credentials {
    struct dial dial;
    struct buf sources; /* all that they were made of, so that a change can be seen */
    char *failure;      /* why they are unusable, or NULL */

    struct span config;
    char *texts[CREDENTIALS_TEXTS_MAX]; /* what `dial` points to */
    size_t text_count;
};

/* `config` is the encoded settings. Sets what `dial` has of them, and leaves the rest. This starts
 * libnats' threads. */
void credentials_read(struct credentials *credentials, struct span config);
void credentials_release(struct credentials *credentials);

#endif
