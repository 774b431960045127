/* results.h: tell an error that stands for a lost result from one that a handler failed with. */
#ifndef MW_SERVICES_COMMON_RESULTS_H
#define MW_SERVICES_COMMON_RESULTS_H

#include <mwpool/worker.h>

#include "services/common/values.h"

/* Whether the handler has returned, and only its result could not be sent: a job must not run again
 * for that. `type` and `request` are those members of the error, or nil. */
static inline bool says_result_is_lost(enum mw_code code, msgpack_object type,
                                       msgpack_object request)
{
    /* The router says so, naming no request, when it cannot pass an answer on to a service. */
    if (code == MW_OVERLOADED)
        return request.type == MSGPACK_OBJECT_NIL;
    return code == MW_TOO_LARGE || (code == MW_HANDLER && is_text(type, "bad_result"));
}

#endif
