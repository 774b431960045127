/* door_records.h: how the rest of the runtime reaches door.c. All under the lock. */
#ifndef MW_WORKER_DOOR_RECORDS_H
#define MW_WORKER_DOOR_RECORDS_H

#include "worker/runtime.h"

/* Takes over the record's storage. */
void door_receive(struct record *record);

/* Answers a call whose record could not be sent. */
void door_fail(uint64_t id, const char *why);

/* `why` must last. */
void door_lose_all(enum mw_code code, const char *why);

#endif
