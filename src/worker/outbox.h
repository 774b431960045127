/* outbox.h: records on their way to the router. They keep their order, and those that the ring
 * will not take wait here. All under the lock. */
#ifndef MW_WORKER_OUTBOX_H
#define MW_WORKER_OUTBOX_H

#include "worker/runtime.h"

/* For a record that must arrive. Few of these can wait, since each belongs to a request or a call
 * in hand, and no request starts while one does. An answer that has no memory to wait in becomes
 * MW_TOO_LARGE. */
void outbox_send(enum record_type type, uint64_t id, const struct span *parts, size_t part_count);

/* For a record that may be refused: MW_OVERLOADED if too much is waiting, or memory is short. */
enum mw_code outbox_try(enum record_type type, uint64_t id, const struct span *parts,
                        size_t part_count);

void outbox_flush(void);
bool outbox_is_empty(void);

/* Whether a record that must arrive is still waiting. */
bool outbox_owes(void);

/* A record's head as its first part. */
#define HEAD_PART(head) ((struct span){(const char *)&(head), sizeof(head)})

#endif
