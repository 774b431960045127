/* state_dir.h: the state folder, which one server owns at a time. */
#ifndef MW_SUPERVISOR_STATE_DIR_H
#define MW_SUPERVISOR_STATE_DIR_H

#include "config/config.h"

#define STATE_DIR_LOCK "lock" /* a file there, which stays when the server has gone */

/* Makes the folder if need be, for `user` if there is one, and locks it. Returns the descriptor
 * that holds the lock, or -1 after logging why. */
int state_dir_lock(const char *path, const struct config_user *user);

#endif
