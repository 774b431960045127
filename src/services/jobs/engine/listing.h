/* listing.h: job.list and job.counts. The driver walks its jobs, and this chooses among them. */
#ifndef MW_SERVICES_JOBS_ENGINE_LISTING_H
#define MW_SERVICES_JOBS_ENGINE_LISTING_H

#include <mwpool/worker.h>

#include "services/jobs/engine/driver.h"

/* A position is a driver's number for a job, from 1, which grows with each submit. */
struct job_filter {
    enum job_state state;             /* JOB_STATE_COUNT for any */
    char method[METHOD_NAME_MAX + 1]; /* empty for any */
    int64_t since, until;             /* of `submitted`: at least the one, and before the other */
    int64_t before;                   /* a position; NEVER on the first page */
};

void job_list(struct mw_request *request);
void job_counts(struct mw_request *request);

/* A driver may use it to leave out what cannot match. */
const struct job_filter *listing_filter(const struct listing *listing);

/* For `list`: shows it each position in turn, newest first, until this returns false. The job is
 * NULL if there is none worth showing there, and need have only what job.list gives. */
bool listing_offer(struct listing *listing, int64_t position, const struct job *job);

/* For `count`. */
void listing_count(struct listing *listing, const char *method, enum job_state state, int64_t jobs);

/* Answers the request, and frees the listing. */
void listing_finish(struct listing *listing, const struct job_fault *fault);

#endif
