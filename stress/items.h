/* items.h: the ledger of a stream's items, which finds those that are lost, repeated, reordered or
 * misdelivered. Each names its request and its place, so the ledger keeps only counts. */
#ifndef MW_STRESS_ITEMS_H
#define MW_STRESS_ITEMS_H

#include "requests.h"

/* Enters an item. False if that was a violation. */
bool items_take(struct request *request, struct span item);

/* Enters a result: a plain one, the list of a caller that did not ask, or the nil that ends a
 * stream. False if that was a violation. */
bool items_take_result(struct request *request, struct span result);

/* Once no more can come: none was skipped. */
void items_check_gap(const struct request *request);

#endif
