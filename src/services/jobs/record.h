/* record.h: a job as the methods show it. */
#ifndef MW_SERVICES_JOBS_RECORD_H
#define MW_SERVICES_JOBS_RECORD_H

#include "db.h"
#include "schema.h"

#define RECORD_BRIEF_COLUMNS "id, method, state, attempts, submitted, due, started, ended"

enum {
    RECORD_BRIEF_MEMBERS = 8,
    RECORD_MEMBERS = 11,
};

/* It points into a row, and so lasts until the next row or the end of the session. */
struct record {
    enum job_state state;
    msgpack_object method, attempts;
    msgpack_object_kv members[RECORD_MEMBERS];
};

/* Fills the first RECORD_BRIEF_MEMBERS from a row that starts with RECORD_BRIEF_COLUMNS. */
void record_from_row(sqlite3_stmt *row, struct record *record);

/* Begins a session. False if there is no such job, or the session has failed. */
bool record_read(const char *id, struct record *record);

/* The same; but before it returns false, it ends the session and refuses the request. */
bool record_read_for(struct mw_request *request, const char *id, struct record *record);

msgpack_object record_value(const struct record *record);

/* A whole session, which answers with the job or with why it cannot. */
void record_answer(struct mw_request *request, const char *id);

void job_get(struct mw_request *request);

#endif
