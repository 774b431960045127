/* shared_jobs.c: open the engine and its JetStream driver, and keep them going. Runs in the bridge.
 */
#include "services/jobs/jetstream/shared_jobs.h"

#include <mwpool/service.h>

#include "base/alloc.h"
#include "services/jobs/engine/engine.h"
#include "services/jobs/engine/waiters.h"
#include "services/jobs/jetstream/adoption.h"
#include "services/jobs/jetstream/claims.h"
#include "services/jobs/jetstream/expiry.h"
#include "services/jobs/jetstream/passed.h"
#include "services/jobs/jetstream/room.h"

static void on_notice(natsMsg *message)
{
    char *id = xmemdup(natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message));

    claims_notice(id);
    waiters_notice(id);
    free(id);
}

static void on_progress(void)
{
    room_tend();
    queue_pull();
}

bool shared_jobs_open(void)
{
    streams_open(on_progress);
    jetstream_open();
    queue_open(claims_take);
    passed_open();
    link_listen(streams.notices, on_notice);
    return engine_open();
}

static void report_trouble(void)
{
    const char *cause = streams_failure() != NULL ? streams_failure() : room_trouble();
    char *trouble = NULL;

    if (cause != NULL && queue_is_served())
        trouble = xasprintf("no new shared job can be stored: %s", cause);
    mw_service_set_trouble("jobs", trouble);
    free(trouble);
}

/* A listener that admits no job.submit leaves JetStream alone. */
void shared_jobs_tend(void)
{
    passed_tend();
    report_trouble();
    if (!queue_is_served() || !link_is_up())
        return;
    streams_prepare();
    room_tend();
    queue_pull();
    adoption_tend();
    expiry_tend();
}

void shared_jobs_reconnect(void)
{
    claims_renew();
    jetstream_resend();
    streams_doubt();
    queue_forget_pulls();
}
