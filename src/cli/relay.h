/* relay.h: reach a nats:// endpoint through the program mwpool-nats. */
#ifndef MW_CLI_RELAY_H
#define MW_CLI_RELAY_H

#include "client/settings.h"

/* Why this build cannot, or NULL if it can. Call it once, before relay_dial. */
const char *relay_check(void);

client_dial relay_dial;

#endif
