/* group.h: draw work from NATS only while this server has room for it. */
#ifndef MW_SERVICES_NATS_GROUP_H
#define MW_SERVICES_NATS_GROUP_H

#include <stdbool.h>

/* `on_review` runs after each look at the pools. False after mw_boot_error. */
bool group_open(void (*on_review)(void));

/* Brings the catalog up to date, and says whether it now is. */
void group_learn_methods(void (*done)(void *context, bool learned), void *context);

/* Work has come, so look often until it is done. */
void group_watch_closely(void);

/* Answers the probe of a server that has this enum pool_load: whether we take its calls. */
bool group_relieve(const char *method, int load);

/* False while the method's pool has no worker that is about to be free. */
bool group_can_start(const char *method);

/* For good. */
void group_leave(void);

/* True in a stop too, when only the methods that keep jobs are still drawn. */
bool group_has_left(void);

/* Whether the listener allows job.submit. False until the router has said. */
bool group_serves_jobs(void);

#endif
