/* scenario.h: what a scenario supplies. To add one, write a file in scenarios/, declare it here,
 * and list it in options.c and local.mk. */
#ifndef MW_STRESS_SCENARIO_H
#define MW_STRESS_SCENARIO_H

#include <jansson.h>

#include "requests.h"
#include "run.h"

/* All but the name and the summary may be NULL. */
struct scenario {
    const char *name;
    const char *summary;
    bool submits_jobs; /* the seventh connection's requests are jobs; the router must then live */
    uint32_t connections, concurrency; /* its own defaults for those flags */

    /* Changes the server's settings, or those of its pool `default`, each time they are written. */
    void (*configure)(json_t *server, json_t *pool);

    /* Gives a connection another kind and target, before it is first opened. */
    void (*aim)(struct connection *conn, uint32_t index);

    /* Fills in the next request for this connection. Without it, all are mix_ordinary's. */
    void (*choose)(struct request_spec *spec, const struct connection *conn);

    /* About every 10 ms while requests are being sent. */
    void (*tick)(void);

    /* Looks at a request that succeeded, and at the worker that really ran it. */
    void (*inspect)(const struct request *request, const struct witness_worker *worker);

    /* After the traffic, the run goes on until this holds. It must have a deadline of its own. */
    bool (*is_settled)(void);

    /* The whole run, in place of run_default. */
    void (*drive)(void);
};

extern const struct scenario scenario_batches;
extern const struct scenario scenario_capacity;
extern const struct scenario scenario_chaos;
extern const struct scenario scenario_fork;
extern const struct scenario scenario_isolation;
extern const struct scenario scenario_jobs;
extern const struct scenario scenario_nested;
extern const struct scenario scenario_overload;
extern const struct scenario scenario_pipes;
extern const struct scenario scenario_reload;
extern const struct scenario scenario_shutdown;
extern const struct scenario scenario_streams;
extern const struct scenario scenario_web;

#endif
