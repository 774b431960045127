/* mirror_queue.h: publish events on NATS, in order, with a count in the place of those that cannot
 * be. They are turned into JSON a piece at a time, so that no event holds up the bridge's calls. */
#ifndef MW_SERVICES_NATS_MIRROR_QUEUE_H
#define MW_SERVICES_NATS_MIRROR_QUEUE_H

#include <mwpool/answer.h>

/* Takes an event, which it copies, or a gap. */
void mirror_queue_add(const struct mw_event *event);

/* Publishes how many events could not be, if any, and if NATS can be reached. */
void mirror_report_gap(void);

/* Publishes all that waits, before the link closes. */
void mirror_queue_flush(void);

#endif
