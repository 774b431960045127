/* record.h: all that is known of one incident, and its two forms: a map and a line in the log. */
#ifndef MW_SUPERVISOR_EVIDENCE_RECORD_H
#define MW_SUPERVISOR_EVIDENCE_RECORD_H

#include "supervisor/evidence/incidents.h"

/* Owns its buffers and strings, which are NULL or empty where there is nothing to say. */
struct incident_record {
    struct incident_id id;
    uint64_t sequence; /* orders incidents, which the wall clock may not */
    int64_t wall_ns;
    struct incident_facts facts; /* not its pool, account and detail: their copies follow */
    char pool[POOL_NAME_SIZE];
    char account[REASON_SIZE];
    char *detail;
    struct blame blame;
    struct buf meta; /* encoded, or empty */
    char *stack;
    char *place;
};

void incident_record_init(struct incident_record *record, const struct incident_facts *facts,
                          uint64_t sequence, int64_t wall_ns);
void incident_record_release(struct incident_record *record);
void incident_record_blame(struct incident_record *record, const struct blame *blame,
                           struct span meta);
void incident_record_accuse(struct incident_record *record, const struct stuck_request *request);

/* Appends the map that pool.incidents shows. A summary leaves out the long members. */
void incident_record_pack(const struct incident_record *record, struct buf *out, bool summary);

void incident_record_log(const struct incident_record *record);

#endif
