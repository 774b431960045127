/* calls.h: the calls that have come from NATS and are not yet answered. */
#ifndef MW_SERVICES_NATS_CALLS_H
#define MW_SERVICES_NATS_CALLS_H

#include "services/nats/link.h"

void calls_open(void);
void calls_close(void);

/* Takes the message. */
void calls_receive(natsMsg *message);

bool calls_are_pending(void);

/* Sends the pulses that are due, ends the calls whose deadline has passed before the router got
 * them, and brings each pool's `has_backlog` up to date. */
void calls_review(void);

#endif
