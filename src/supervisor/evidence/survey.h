/* survey.h: get one process's stacks as text, from a helper, without waiting.
 *
 * A helper first captures addresses, which is quick and cannot be put off. Giving them names takes
 * far more CPU and memory, so helpers take turns at that, at a low priority. One that gets no turn
 * in time, or fails, leaves the stack as files and offsets. */
#ifndef MW_SUPERVISOR_EVIDENCE_SURVEY_H
#define MW_SUPERVISOR_EVIDENCE_SURVEY_H

#include "supervisor/evidence/incidents.h"

struct surveys;
struct survey;

/* Neither comes from within survey_start. */
struct survey_hooks {
    /* The process is no longer needed. Once, within EVIDENCE_LIMIT_NS. May be NULL. */
    void (*released)(void *owner);

    /* Once, last. `stack` says why if there is none; `place` may be "". */
    void (*finished)(void *owner, const char *stack, const char *place);
};

struct surveys *surveys_create(struct ev_loop *loop);

/* Calls no hook. */
void surveys_destroy(struct surveys **surveysp);

struct survey *survey_start(struct surveys *surveys, const struct subject *subject,
                            const struct survey_hooks *hooks, void *owner);

/* Somebody waits for this one: it has the next turn. */
void survey_hurry(struct survey *survey);

/* Without the loop: finishes every survey, by the deadline. */
void surveys_finish(struct surveys *surveys, int64_t deadline_ns);

#endif
