/* verdicts.h: what a delivery, or an answer, does to a job's record. These touch nothing else, and
 * may be asked again about a record that they have already changed. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_VERDICTS_H
#define MW_SERVICES_JOBS_JETSTREAM_VERDICTS_H

#include "services/jobs/jetstream/tickets.h"

enum next_step {
    NEXT_RUN,
    NEXT_GIVE_BACK, /* the ticket, for `delay_ms` */
    NEXT_FINISH,    /* the ticket is of no more use */
    NEXT_PASS_ON,   /* the ticket, since this version cannot read the record */
    NEXT_LET_GO,    /* another run has the job, and the ticket with it */
};

struct verdict {
    enum next_step next;
    int64_t delay_ms;
    bool changes_record;
    bool announces; /* others should look at the record */
    struct job_error error;
};

/* `owner` is the token of the run that asks; `method` is NULL if this server has none such. */
void verdict_on_delivery(struct verdict *verdict, struct job *job, const struct ticket *ticket,
                         const char *owner, const struct method *method);

/* How an attempt has ended. */
struct ending {
    enum mw_code code;
    bool started;
    bool is_unknown; /* this server has lost track of it, and it may still be running */
    msgpack_object result, error; /* the error is nil if the call could not even be made */
    bool idempotent;
    int64_t pool_retries;
};

void verdict_on_ending(struct verdict *verdict, struct job *job, const struct ticket *ticket,
                       const char *owner, const struct ending *ending);

bool job_is_run_by(const struct job *job, const char *owner);

#endif
