/* owner.h: the process that has started this server for its executor. Any other server has none. */
#ifndef MW_SUPERVISOR_OWNER_H
#define MW_SUPERVISOR_OWNER_H

#include <signal.h>
#include <stdbool.h>
#include <sys/types.h>

/* 0 if there is none. */
pid_t owner_pid(void);

/* Ends the server when the owner closes the log, and has its death send a SIGHUP. False with errno.
 */
bool owner_watch(void);

/* We are in the owner's process group, so these come from its terminal or are meant for it. Adds
 * those that must be read for that reason. */
void owner_add_signals(sigset_t *set);

/* Does to the workers what a terminal would, and ends the server if the owner has died. While the
 * owner is suspended, this does not return. */
void owner_take_signal(int number);

/* Gives the router the owner's connection. We keep no copy, so it ends with that router. */
void owner_send_connection(void);

/* In a template, before its exec: puts back the owner's standard descriptors. False with errno. */
bool owner_restore_descriptors(void);

#endif
