/* listener.h: one listening socket, with its file. */
#ifndef MW_SUPERVISOR_LISTENER_H
#define MW_SUPERVISOR_LISTENER_H

#include "config/config.h"

struct listener_socket {
    struct endpoint endpoint; /* with the port that the kernel chose */
    int fd;                   /* or -1 */
    bool tcp;
    ino_t inode;       /* of the socket file that we made, or 0 */
    mode_t usual_mode; /* of that file, where the settings give none */
};

/* These return NULL, or why they failed; that text lasts until the next call. Either way the socket
 * must be closed in the end. `user` is given a socket file, and may be NULL. */
const char *listener_bind(struct listener_socket *listener, const struct config_listener *config,
                          const struct config_user *user);
const char *listener_adopt(struct listener_socket *listener, const struct config_listener *config,
                           int fd);

/* Gives its file the mode and the group of `next`. False after logging why not. */
bool listener_update_file(const struct listener_socket *listener,
                          const struct config_listener *last, const struct config_listener *next);

/* Also removes its file. */
void listener_close(struct listener_socket *listener);

#endif
