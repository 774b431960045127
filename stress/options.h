/* options.h: the command line of mwpool-stress. */
#ifndef MW_STRESS_OPTIONS_H
#define MW_STRESS_OPTIONS_H

#include "config/keys.h"
#include "wire/endpoint.h"

enum exit_status {
    STATUS_PASSED,
    STATUS_FAILED,
    STATUS_USAGE,
    STATUS_NO_SERVER,
};

enum {
    IN_FLIGHT_MAX = 100000 /* well under WITNESS_SLOTS */
};

struct options {
    const struct scenario *scenario;
    uint32_t seed;
    int64_t duration_ns; /* the run ends at the first of these two that is not 0 */
    uint32_t requests;
    uint32_t workers, connections, concurrency;
    int64_t timeout_ns;
    const char *server; /* NULL for the mwpool beside this program */
    const char *report;
    bool json;

    /* For a pool of the user's. */
    const char *connect, *method;
    struct endpoint endpoint;
    struct span params; /* encoded */
    double rate;        /* 0 for a closed loop */

    const char *key_path, *server_key_path; /* both NULL without CURVE */
    struct client_keys keys;
};

/* Exits after --help, or after saying what is wrong. */
void options_parse(struct options *options, int argc, char **argv);

#endif
