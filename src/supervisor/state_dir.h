/* state_dir.h: the state folder, which one server owns at a time. */
#ifndef MW_SUPERVISOR_STATE_DIR_H
#define MW_SUPERVISOR_STATE_DIR_H

#include "config/config.h"

#define STATE_DIR_LOCK "lock" /* a file there, which stays when the server has gone */

/* Makes the folder if need be, for the `user` if any, and locks it. False after logging why. */
bool state_dir_lock(const struct config *config);
void state_dir_release(void);

/* Lets the commands tell which site belongs to the directory that they are run in. */
void state_dir_link_site(const struct config *config);

/* The folder that was locked, or -1. Whatever is done in it goes through this: the folder may have
 * been renamed or deleted since, and its name be another server's. */
int state_dir_fd(void);

/* Where it is now, without a look at the disk; or NULL. Once it is deleted, that path leads
 * nowhere. The caller frees it. */
char *state_dir_path(void);

#endif
