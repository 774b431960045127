/* checker.h: hold what the server said of a request against what the witness saw, and against what
 * was done to the pool. Each finding is a violation. */
#ifndef MW_STRESS_CHECKER_H
#define MW_STRESS_CHECKER_H

#include "requests.h"

/* Facts that can explain a failure. */
void checker_note_load(uint32_t in_flight);
void checker_note_abandoned(uint32_t count);
void checker_note_signal(void); /* a worker is about to be killed or stopped */
int64_t checker_last_signal_ns(void);

bool checker_has_run(const struct request *request);

/* How often its handler may be started for one request. */
unsigned checker_most_runs(const struct method *method);

/* When the answer comes. */
void checker_check_success(const struct request *request);
void checker_check_failure(const struct request *request, const struct mw_answer *error);

/* When the request's place in the table is used again, or the run ends. */
void checker_check_runs(const struct request *request);

/* After an orderly stop: each worker numbered above `after` has closed its resource once. */
void checker_check_closes(uint32_t after);

#endif
