/* migrations.h: what is in the file, as the steps that make it. */
#ifndef MW_SERVICES_JOBS_SQLITE_MIGRATIONS_H
#define MW_SERVICES_JOBS_SQLITE_MIGRATIONS_H

#define MIGRATIONS_APPLICATION_ID 1836544106 /* "mwpj" */

/* The SQL of step N, from 0, takes a file of version N to the next. An empty file has version 0. */
extern const char *const migrations[];
extern const int migration_count;

#endif
