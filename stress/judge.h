/* judge.h: hold what the server said of a request against what the witness saw, and against what
 * was done to the pool. Each finding goes to the verdict. */
#ifndef MW_STRESS_JUDGE_H
#define MW_STRESS_JUDGE_H

#include "ledger.h"

/* Facts that can explain a failure. */
void judge_note_load(uint32_t in_flight);
void judge_note_abandoned(uint32_t count);
void judge_note_signal(void); /* a worker is about to be killed or stopped */

bool judge_has_run(const struct entry *entry);

/* When the answer comes. */
void judge_success(const struct entry *entry);
void judge_failure(const struct entry *entry, const struct mw_answer *error);

/* When the entry leaves the ledger. */
void judge_runs(const struct entry *entry);

/* After an orderly stop: each worker numbered above `after` has closed its resource once. */
void judge_closes(uint32_t after);

#endif
