/* caller_items.h: the items that a site's caller sends to its handler. Both under the lock. */
#ifndef MW_WORKER_CALLER_ITEMS_H
#define MW_WORKER_CALLER_ITEMS_H

#include "channel/channel.h"

struct caller_items;

/* Takes over the record's storage, if it has any. */
void caller_items_receive(struct record *record);
void caller_items_destroy(struct caller_items **itemsp);

#endif
