/* answers.h: what the answer to a service's own call means. */
#ifndef MW_SERVICES_COMMON_ANSWERS_H
#define MW_SERVICES_COMMON_ANSWERS_H

#include <mwpool/worker.h>

/* Our own runtime says so, naming no request, when the router has gone or this worker closes. */
static inline bool says_all_is_lost(const struct mw_answer *answer)
{
    const enum mw_code code = mw_answer_code(answer);

    return (code == MW_UNAVAILABLE || code == MW_CANCELLED) && mw_answer_started(answer) &&
           mw_answer_request(answer) == NULL;
}

#endif
