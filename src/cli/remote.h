/* remote.h: what the client commands share: finding the server, calling it, and turning an error
 * into a message and an exit status. A function that does not return STATUS_DONE has said why. */
#ifndef MW_CLI_REMOTE_H
#define MW_CLI_REMOTE_H

#include <mwpool/client.h>

#include "base/clock.h"
#include "cli/cli.h"

/* How long a command waits when --timeout does not say. */
#define ROUTER_TIMEOUT (10 * SECOND)     /* for what the router answers by itself */
#define WORKERS_TIMEOUT (600 * SECOND)   /* for workers to boot or to drain */
#define HANDLER_TIMEOUT (86400 * SECOND) /* for a handler, whose limits are the server's to set */

#define REMOTE_MESSAGE_MAX (1024 * MIB)
#define NO_PARAMS ((struct span){0})

struct remote {
    struct mw_client *client;
    char *endpoint;
    int64_t timeout_ns;
    bool json;
    bool is_nats;
};

/* Reads cli_client_options. Does not connect yet. Call remote_close whatever it returns. */
enum exit_status remote_open(struct remote *remote, const struct invocation *invocation,
                             int64_t default_timeout_ns);
void remote_close(struct remote *remote);

/* The state folder whose control socket the endpoint is, to be freed; or NULL. */
char *remote_state_dir(const struct remote *remote);

/* Whether the call failed because no server could be reached. */
bool remote_is_unreachable(const struct mw_answer *answer);

/* Reports the answer if it is an error: on standard error, and with --json as {"error": ...} on
 * standard output too. */
enum exit_status remote_check(const struct remote *remote, const struct mw_answer *answer);

/* Calls, checks, and appends the encoded result. */
enum exit_status remote_call(const struct remote *remote, const char *method, struct span params,
                             struct buf *result);

/* The same. `kwargs`, unless it is empty, has named arguments beside an array of `params`. */
enum exit_status remote_call_mixed(const struct remote *remote, const char *method,
                                   struct span params, struct span kwargs, struct buf *result);

/* Prints it as JSON, or reports as remote_check would that JSON cannot hold it. */
enum exit_status remote_print_json(const struct remote *remote, struct span result);

/* Appends a result as people read it. */
typedef void remote_view(struct buf *out, struct span result);

/* Prints it as JSON with --json, and otherwise through `view`, unless that is NULL. */
enum exit_status remote_print_result(const struct remote *remote, struct span result,
                                     remote_view *view);

/* A whole command: opens, calls, checks, prints the result, and closes. */
enum exit_status remote_show(const struct invocation *invocation, const char *method,
                             struct span params, int64_t default_timeout_ns, remote_view *view);

#endif
