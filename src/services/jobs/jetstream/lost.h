/* lost.h: judge the running jobs whose server has gone, and whose method this server lacks. A claim
 * does that for the others; but there may be no server left that would claim these. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_LOST_H
#define MW_SERVICES_JOBS_JETSTREAM_LOST_H

#include "services/jobs/jetstream/record.h"

/* Of a job that starts here: puts in its record what other servers would need. */
void lost_note_start(struct record *record);

/* Takes the next step, if one is due. `is_overdue` says that the job's lease is known to be over.
 */
void lost_consider(const struct record *record, bool is_overdue);

#endif
