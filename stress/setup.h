/* setup.h: the private folder of the runner's own pool: its settings, witness, sockets and log. */
#ifndef MW_STRESS_SETUP_H
#define MW_STRESS_SETUP_H

#include "wire/endpoint.h"

enum listener {
    LISTENER_UNIX,
    LISTENER_TCP,
    LISTENER_ZMQ_IPC,
    LISTENER_ZMQ_TCP,
    LISTENER_CONTROL,
    LISTENER_COUNT,
};

struct setup {
    char *folder, *settings_path, *log_path;
    struct endpoint endpoints[LISTENER_COUNT];
    uint32_t edition; /* of the settings last written; handlers record it */
};

extern struct setup setup;

/* Also maps run.witness. */
void setup_create(void);

/* A socket file in the folder, or a port of loopback that is kept for this run. */
struct endpoint setup_endpoint(const char *text);

/* Writes the next edition. */
void setup_write_settings(void);

void setup_remove(void);

#endif
