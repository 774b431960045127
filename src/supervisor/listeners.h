/* listeners.h: the listening sockets, which the supervisor holds so that they outlive a router. */
#ifndef MW_SUPERVISOR_LISTENERS_H
#define MW_SUPERVISOR_LISTENERS_H

#include "config/config.h"

/* These return false after logging why. `config` must outlive the listeners. */
bool listeners_open(const struct config *config);
bool listeners_open_control(const char *state_dir);

/* At a reload: they go by these settings from now on. False if a socket file cannot. */
bool listeners_update(const struct config *config);

/* Logs a line for each. */
void listeners_report(void);

/* The socket of the listener with this name, or -1. It stays ours. */
int listeners_socket(const char *name);

/* Tells the router of each: a new router, or again after a reload. */
void listeners_send(void);

/* Also removes the socket files that were made here. */
void listeners_close(void);

#endif
