/* schema.h: what is in the file. */
#ifndef MW_SERVICES_JOBS_SCHEMA_H
#define MW_SERVICES_JOBS_SCHEMA_H

#define SCHEMA_APPLICATION_ID 1836544106 /* "mwpj" */
#define SCHEMA_VERSION 1

/* These numbers are stored. Users see a delayed job as queued. */
enum job_state {
    JOB_QUEUED,
    JOB_DELAYED,
    JOB_RUNNING,
    JOB_DONE,
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_STATE_COUNT,
};

/* Fills an empty file. */
extern const char schema_sql[];

/* As users see it. */
const char *job_state_name(enum job_state state);

#endif
