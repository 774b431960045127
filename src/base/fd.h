/* fd.h: descriptors, and passing them and sealed memory between processes. Failures set errno. */
#ifndef MW_BASE_FD_H
#define MW_BASE_FD_H

#include <stdint.h>
#include <sys/types.h>

#include "base/buf.h"

enum {
    FD_PASS_MAX = 4
};

/* Closes *fd unless it is -1, and makes it -1. Keeps errno. */
void fd_close(int *fd);

/* Waits for one of poll(2)'s `events`, an error or a hang-up. False once the deadline has passed.
 */
bool fd_wait(int fd, short events, int64_t deadline_ns);

bool fd_set_option(int socket, int level, int name, int value);

/* Turns off Nagle's delay, and turns on keepalive with these times. */
bool fd_tune_tcp(int socket, int idle_s, int interval_s, int probes);

/* Sends the parts as one packet with `fd_count` descriptors. Never blocks or raises SIGPIPE. */
bool fd_send(int socket, const struct span *parts, size_t part_count, const int *fds,
             size_t fd_count);

/* Receives one packet without blocking: its size, 0 at the end, or -1. Unused entries of `fds`
 * are -1, and the others close on exec. A packet or descriptor that did not fit is EMSGSIZE. */
ssize_t fd_receive(int socket, void *data, size_t capacity, int fds[FD_PASS_MAX]);

/* Blocks for as long as the descriptor does. */
bool fd_write_all(int fd, struct span rest);

/* A memfd that holds the parts and that nobody can change; -1 on failure. */
int fd_seal(const struct span *parts, size_t part_count);

/* Maps such a memfd. Refuses one that could still change, is empty or is over `limit`. */
bool fd_map_sealed(int fd, size_t limit, struct span *mapping);
void fd_unmap(struct span *mapping);

#endif
