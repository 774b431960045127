/* acks.h: take a stream's items as its kind of reader would: at once, slowly, or not at all. */
#ifndef MW_STRESS_ACKS_H
#define MW_STRESS_ACKS_H

#include "requests.h"

/* An item of this encoded size has come for an open request. */
void acks_take(struct request *request, size_t size);

/* Wakes those that have rested enough. */
void acks_tick(void);

/* The request is no longer open. */
void acks_forget(struct request *request);

#endif
