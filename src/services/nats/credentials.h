/* credentials.h: make libnats' options of the listener's settings and the files that they name. */
#ifndef MW_SERVICES_NATS_CREDENTIALS_H
#define MW_SERVICES_NATS_CREDENTIALS_H

#include <nats/nats.h>

#include "base/buf.h"

/* `config` is the encoded settings. Appends to `sources` all that the options were made of, so that
 * a change can be seen. Returns NULL, or why they are unusable. The caller frees that, and destroys
 * `options` in either case. This starts libnats' threads. */
char *credentials_read(struct span config, natsOptions **options, struct buf *sources);

#endif
