/* nats.c: the NATS bridge's life. It is the one worker of the pool mwpool.nats, so nothing that
 * NATS does can reach a local caller. */
#include <stdlib.h>

#include "services/common/util.h"
#include "services/jobs/jetstream/expiry.h"
#include "services/jobs/jetstream/job_reads.h"
#include "services/jobs/jetstream/runs.h"
#include "services/jobs/jetstream/streams.h"
#include "services/jobs/jetstream/tickets.h"
#include "services/nats/calls.h"
#include "services/nats/group.h"
#include "services/nats/mirror.h"
#include "services/nats/settings.h"

/* A listener that admits no job.submit leaves JetStream alone. */
static bool has_jobs;

static void on_notice(natsMsg *message)
{
    char *id = copy_bytes(natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message));

    runs_notice(id);
    job_reads_notice(id);
    free(id);
}

static void tend(void)
{
    mirror_report_gap();
    if (!has_jobs)
        return;
    streams_prepare();
    tickets_pull();
    expiry_tend();
}

static void on_link_change(void)
{
    if (!link_is_up())
        return;
    runs_renew();
    jetstream_resend();
    streams_doubt();
    tickets_forget_pulls();
    tend();
}

static void *open_bridge(void *context UNUSED)
{
    has_jobs = settings_denial("job.submit") == NULL;
    streams_open(tickets_pull);
    jetstream_open();
    link_listen(streams.notices, on_notice);
    if (!runs_open() || !mirror_open() || !group_open(tend) ||
        !link_open(calls_receive, on_link_change))
        return NULL;
    return &settings;
}

static void close_bridge(void *handle UNUSED, void *context UNUSED)
{
    link_close();
}

static bool is_drained(void)
{
    return !link_is_up() || (!calls_are_pending() && !runs_are_pending());
}

MW_MODULE(.load = settings_load, .draining = group_leave, .drained = is_drained,
          .resources = MW_RESOURCES({.name = "nats", .open = open_bridge, .close = close_bridge}));
