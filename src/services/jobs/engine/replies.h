/* replies.h: answer the engine's callers, with no word of what is out of their reach. */
#ifndef MW_SERVICES_JOBS_ENGINE_REPLIES_H
#define MW_SERVICES_JOBS_ENGINE_REPLIES_H

#include <mwpool/service.h>

#include "services/jobs/engine/driver.h"

/* An error of the type "store", for a request that has had no effect. Returns false. */
bool refuse(struct mw_request *request, enum mw_code code, const char *format, ...) MW_PRINTF(3);
void reply_fault(struct mw_request *request, const struct job_fault *fault);

/* Releases `result`, which is encoded. */
void reply_packed(struct mw_request *request, struct buf *result);

/* Takes what a job_callback was given. Unless that is a job whose method the caller may call, it
 * refuses the request and returns false. */
bool reply_unless_found(struct mw_request *request, const char *id, const struct job *job,
                        const struct job_fault *fault);
void reply_job(struct mw_request *request, const struct job *job);

#endif
