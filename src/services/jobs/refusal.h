/* refusal.h: the store's own errors. */
#ifndef MW_SERVICES_JOBS_REFUSAL_H
#define MW_SERVICES_JOBS_REFUSAL_H

#include <mwpool/worker.h>

/* A sentence as an error of this code, of the type "store". */
void refuse(struct mw_request *request, enum mw_code code, const char *format, ...) MW_PRINTF(3);

#endif
