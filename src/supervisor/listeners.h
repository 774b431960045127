/* listeners.h: the listening sockets, which the supervisor holds so that they outlive a router. */
#ifndef MW_SUPERVISOR_LISTENERS_H
#define MW_SUPERVISOR_LISTENERS_H

#include "config/config.h"

/* These return false after logging why. `config` must outlive the listeners. */
bool listeners_open(const struct config *config);
bool listeners_open_control(const char *state_dir);

/* The steps of a reload. The first opens those that are new, and false has put the reason in `why`.
 * From the second they go by these settings, and false means that a socket file cannot. The third
 * follows any outcome, and closes those that have been removed or were opened in vain. */
bool listeners_prepare(const struct config *config, struct buf *why);
bool listeners_commit(const struct config *config);
void listeners_tidy(void);

/* Logs a line for each. */
void listeners_report(void);

/* Appends the URLs of those that serve this pool's application. */
void listeners_describe_site(struct buf *out, const char *pool);

/* The socket of the listener with this name, or -1. It stays ours. */
int listeners_socket(const char *name);

/* Tells the router of each: a new router, or again after a reload. */
void listeners_send(void);

/* Also removes the socket files that were made here. */
void listeners_close(void);

#endif
