/* handle.h: what the public functions share: the way from a client to this process's core, and
 * the sentence behind mw_client_error. */
#ifndef MW_CLIENT_HANDLE_H
#define MW_CLIENT_HANDLE_H

#include <mwpool/client.h>

#include "client/core.h"

struct mw_client {
    struct client_settings settings;
    _Atomic(struct core *) core; /* made on first use, in each process */
};

/* mw_client_open, for an endpoint of any kind that `dial` can reach. */
struct mw_client *client_open_through(client_dial *dial, const char *endpoint,
                                      const struct mw_client_options *options);

/* Locks the client's core. Anything but MW_OK has set the error, and locked nothing. */
enum mw_code client_enter(struct mw_client *client, struct core **core);

/* Unlocks, and frees a closed client that nobody else is in. */
void client_leave(struct core *core);

/* Sets this thread's error and returns `code`. */
enum mw_code client_fail(enum mw_code code, const char *format, ...) PRINTF_LIKE(2, 3);

/* Refuses work of `size` bytes that would pass the limits on what is pending. */
enum mw_code client_check_room(const struct core *core, size_t size);

/* Blocks until the server has read all that was queued before. */
enum mw_code client_round_trip(struct core *core, int64_t timeout_ns, bool fail_fast);

#endif
