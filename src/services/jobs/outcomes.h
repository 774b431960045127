/* outcomes.h: what becomes of a job when an attempt at it has ended. */
#ifndef MW_SERVICES_JOBS_OUTCOMES_H
#define MW_SERVICES_JOBS_OUTCOMES_H

#include "attempts.h"

/* Takes it over, and keeps it until it is on disk, however long the disk is full. */
void outcomes_add(struct attempt *attempt);

/* Whether the jobs that an earlier store left running have been found. None is fed until then. */
bool outcomes_have_recovered(void);

void outcomes_write(void);
void outcomes_settle(bool committed);

/* Appends an error of the store's own making, as the wire would have it. */
void outcomes_encode_error(msgpack_sbuffer *out, enum mw_code code, const char *message,
                           bool started);

#endif
