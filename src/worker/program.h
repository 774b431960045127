/* program.h: how the `stdio` module tells the supervisor about the program that it keeps running.
 * Main thread only, in a worker. */
#ifndef MW_WORKER_PROGRAM_H
#define MW_WORKER_PROGRAM_H

#include <mwpool/error.h>

#include "base/tail.h"

/* The end of its standard error, which every incident of this worker will show. */
MW_PUBLIC struct tail *mw_program_errors(void);

/* A clause for the account of a wedge, on why the program may seem to hang; or "". */
MW_PUBLIC void mw_program_note(const char *note);

/* It has ended, as this clause says, and no request is to blame. There is an incident, and the
 * worker retires. */
MW_PUBLIC void mw_program_ended(const char *how);

/* It has ended during the request that holds the loop. The worker dies too, so that this is a
 * crash like any other: for the answer, the incident, retries and quarantine. */
MW_PUBLIC _Noreturn void mw_program_crashed(const char *how);

#endif
