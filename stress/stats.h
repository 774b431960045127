/* stats.h: what the run measured. Every form of the report is made from stats_to_json. */
#ifndef MW_STRESS_STATS_H
#define MW_STRESS_STATS_H

#include <jansson.h>

#include "requests.h"

struct stats {
    uint64_t sent, succeeded, failed;
    uint64_t cut_off;      /* by the end of their router, gateway or HTTP connection */
    uint64_t disconnected; /* those of them that libmwpool reported so */
    uint64_t abandoned;    /* by a hang-up of our own */
    uint64_t unsent;
    uint64_t faults, starts;
    uint64_t streams, items; /* requests that ran; items that came, in lists too */
    uint64_t unread_streams; /* that the server cancelled, because their readers had stalled */
    uint64_t batch_members, batched; /* requests that ran; those of them that were not alone */
    uint64_t saved_members;          /* members that succeeded after their batch was lost */
    uint32_t connections;            /* the most at once */
    bool growth_checked;
    int64_t last_served_ns; /* when the newest request that has succeeded was sent */
};

extern struct stats stats;

/* `error` is NULL after a success. */
void stats_add_answer(const struct request *request, const struct mw_answer *error);

/* A request whose handler ran is no longer open. */
void stats_add_run(const struct request *request);

void stats_add_fault(const char *name);

/* One that the charts show too. The name must last. */
void stats_add_marked_fault(const char *name);

/* No violation, and with --connect at least one success. */
bool stats_have_passed(void);

json_t *stats_to_json(void);

#endif
