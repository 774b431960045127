/* server.h: start and stop the runner's own server, and see that it leaves nothing behind. */
#ifndef MW_STRESS_SERVER_H
#define MW_STRESS_SERVER_H

#include <sys/types.h>

#include "setup.h"

/* Writes the settings and starts the program. One server runs at a time. */
void server_start(void);

/* Waits until its workers have opened and it listens. False, with a violation, if it does not. */
bool server_await_ready(void);

/* 0 when none runs. */
pid_t server_pid(void);

void server_signal(int signal_number);

/* TERM or INT, of which a second hurries the stop; or KILL. */
void server_stop(int signal_number);

/* Waits for the end, closes the connections, and checks the exit status and what is left. */
void server_await_exit(void);

/* Reaps, and notices a server that ends unasked. */
void server_tick(void);

/* Kills whatever runs, and removes the folder. */
void server_discard(void);

#endif
