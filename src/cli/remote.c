/* remote.c: find the server and call it, for the client commands. */
#include "cli/remote.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/units.h"
#include "cli/locate.h"
#include "cli/relay.h"
#include "cli/view.h"
#include "client/handle.h"
#include "config/keys.h"

static const char *parse_timeout(const char *text, int64_t *timeout_ns)
{
    const char *problem = units_parse_duration(text, timeout_ns);

    if (problem == NULL && (*timeout_ns < MILLISECOND || *timeout_ns > 24 * HANDLER_TIMEOUT))
        return "it must be from 1ms to 24d";
    return problem;
}

static enum exit_status read_curve_keys(const struct invocation *invocation,
                                        struct client_keys *keys)
{
    const char *secret_path = cli_value(invocation, "key");
    const char *server_path = cli_value(invocation, "server-key");
    struct buf why = {0};
    enum exit_status status = STATUS_DONE;

    if ((secret_path == NULL) != (server_path == NULL))
        return cli_misuse(invocation, "CURVE needs both --key and --server-key");
    if (secret_path != NULL && !keys_read_client(secret_path, server_path, keys, &why))
        status = cli_fail(STATUS_USAGE, "%s", buf_text(&why));
    buf_release(&why);
    return status;
}

static enum exit_status open_client(struct remote *remote, const struct client_keys *keys)
{
    const struct mw_client_options options = {
        .size = sizeof(options),
        .timeout_ms = (uint32_t)(remote->timeout_ns / MILLISECOND),
        .fail_fast = true,
        .max_message = REMOTE_MESSAGE_MAX,
        .max_pending_size = REMOTE_MESSAGE_MAX,
        .curve_server_key = keys->server[0] != '\0' ? keys->server : NULL,
        .curve_secret_key = keys->secret[0] != '\0' ? keys->secret : NULL,
    };

    remote->is_nats = strncasecmp(remote->endpoint, "nats:", strlen("nats:")) == 0;

    const char *problem = remote->is_nats ? relay_check() : NULL;
    if (problem != NULL)
        return cli_fail(STATUS_USAGE, "%s", problem);
    remote->client =
        client_open_through(remote->is_nats ? relay_dial : NULL, remote->endpoint, &options);
    return remote->client != NULL ? STATUS_DONE : cli_fail(STATUS_USAGE, "%s", mw_client_error());
}

enum exit_status remote_open(struct remote *remote, const struct invocation *invocation,
                             int64_t default_timeout_ns)
{
    const char *timeout = cli_value(invocation, "timeout");

    *remote =
        (struct remote){.timeout_ns = default_timeout_ns, .json = cli_has(invocation, "json")};

    const char *problem = timeout != NULL ? parse_timeout(timeout, &remote->timeout_ns) : NULL;
    if (problem != NULL)
        return cli_misuse(invocation, "--timeout %s: %s", timeout, problem);

    struct client_keys keys = {0};
    enum exit_status status = locate_server(invocation, &remote->endpoint);
    if (status == STATUS_DONE)
        status = read_curve_keys(invocation, &keys);
    if (status == STATUS_DONE)
        status = open_client(remote, &keys);
    explicit_bzero(&keys, sizeof(keys));
    return status;
}

void remote_close(struct remote *remote)
{
    mw_client_close(remote->client);
    free(remote->endpoint);
    *remote = (struct remote){0};
}

char *remote_state_dir(const struct remote *remote)
{
    if (!text_glob("unix:*/" CONTROL_SOCKET, remote->endpoint))
        return NULL;

    const char *path = remote->endpoint + strlen("unix:");
    char *folder = xmemdup(path, strlen(path) - strlen("/" CONTROL_SOCKET));
    if (locate_is_state_dir(folder))
        return folder;
    free(folder);
    return NULL;
}

bool remote_is_unreachable(const struct mw_answer *answer)
{
    return mw_answer_code(answer) == MW_DISCONNECTED && !mw_answer_started(answer);
}

/* Whether its message ends in a program's own output: a command's standard error, or the traceback
 * of code that could not be loaded. That is hard to read on one line. */
static bool quotes_output(const struct mw_answer *answer)
{
    const char *type = mw_answer_type(answer);

    if (type == NULL)
        return mw_answer_code(answer) == MW_UNAVAILABLE;
    return strcmp(type, "exit") == 0 || strcmp(type, "signal") == 0;
}

static void explain(const struct mw_answer *answer)
{
    const char *type = mw_answer_type(answer);
    const char *incident = mw_answer_incident(answer);
    const char *traceback = mw_answer_traceback(answer);
    struct buf out = {0};

    buf_printf(&out, "mwpool: %s: ", mw_code_name(mw_answer_code(answer)));
    if (type != NULL) {
        text_escape(&out, span_of(type));
        buf_printf(&out, ": ");
    }
    if (quotes_output(answer)) {
        view_lines(&out, span_of(mw_answer_message(answer)));
    } else {
        text_escape(&out, span_of(mw_answer_message(answer)));
        buf_printf(&out, "\n");
    }
    if (traceback != NULL)
        view_block(&out, span_of(traceback));
    if (incident != NULL) {
        buf_printf(&out, "See 'mwpool incidents ");
        text_escape(&out, span_of(incident));
        buf_printf(&out, "'.\n");
    }
    fputs(buf_text(&out), stderr);
    buf_release(&out);
}

enum exit_status remote_check(const struct remote *remote, const struct mw_answer *answer)
{
    if (mw_answer_code(answer) == MW_OK)
        return STATUS_DONE;
    if (remote->json) {
        struct buf out = {0};

        (void)view_answer(&out, answer);
        (void)view_print(&out); /* the status is a failure either way */
    }
    if (remote_is_unreachable(answer))
        return cli_fail(STATUS_NO_SERVER, "no server: %s", mw_answer_message(answer));
    explain(answer);
    return STATUS_FAILED;
}

enum exit_status remote_call_mixed(const struct remote *remote, const char *method,
                                   struct span params, struct span kwargs, struct buf *result)
{
    const struct mw_client_call_options options = {
        .size = sizeof(options), .kwargs = kwargs.data, .kwargs_size = kwargs.size};
    struct mw_answer *answer =
        mw_client_call(remote->client, method, params.data, params.size, &options);
    enum exit_status status = remote_check(remote, answer);
    struct span bytes = answer_result_span(answer);

    buf_append(result, bytes.data, bytes.size);
    mw_answer_free(answer);
    return result->failed ? cli_fail(STATUS_FAILED, "out of memory") : status;
}

enum exit_status remote_call(const struct remote *remote, const char *method, struct span params,
                             struct buf *result)
{
    return remote_call_mixed(remote, method, params, NO_PARAMS, result);
}

enum exit_status remote_print_json(const struct remote *remote, struct span result)
{
    struct buf out = {0};

    if (view_result(&out, result))
        return view_print(&out);

    struct mw_answer *failure = answer_create(buf_span(&out), (struct span){0});
    (void)remote_check(remote, failure);
    mw_answer_free(failure);
    buf_release(&out);
    return STATUS_FAILED;
}

enum exit_status remote_print_result(const struct remote *remote, struct span result,
                                     remote_view *view)
{
    struct buf out = {0};

    if (remote->json)
        return remote_print_json(remote, result);
    if (view != NULL)
        view(&out, result);
    return view_print(&out);
}

enum exit_status remote_show(const struct invocation *invocation, const char *method,
                             struct span params, int64_t default_timeout_ns, remote_view *view)
{
    struct remote remote;
    struct buf result = {0};
    enum exit_status status = remote_open(&remote, invocation, default_timeout_ns);

    if (status == STATUS_DONE)
        status = remote_call(&remote, method, params, &result);
    if (status == STATUS_DONE)
        status = remote_print_result(&remote, buf_span(&result), view);
    buf_release(&result);
    remote_close(&remote);
    return status;
}
