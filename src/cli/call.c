/* call.c: `mwpool call` makes one call and prints its result. */
#include <unistd.h>

#include "cli/call_stream.h"
#include "cli/params.h"
#include "cli/view.h"

static enum exit_status print(const struct remote *remote, struct span result, bool raw)
{
    struct buf out = {0};
    struct span bytes;

    if (!raw || (!read_str(&result, &bytes) && !read_bin(&result, &bytes)))
        return remote_print_json(remote, result);
    if (isatty(STDOUT_FILENO))
        view_page(&out, bytes);
    else
        buf_append(&out, bytes.data, bytes.size);
    return view_print(&out);
}

static enum exit_status call_once(const struct invocation *invocation, struct remote *remote,
                                  struct span params, struct span kwargs)
{
    struct buf result = {0};
    enum exit_status status =
        remote_call_mixed(remote, invocation->operands[0], params, kwargs, &result);

    if (status == STATUS_DONE)
        status = print(remote, buf_span(&result), cli_has(invocation, "raw"));
    buf_release(&result);
    return status;
}

static enum exit_status call(const struct invocation *invocation)
{
    struct buf params = {0}, kwargs = {0};

    if (cli_has(invocation, "raw") && cli_has(invocation, "json"))
        return cli_misuse(invocation, "give --raw or --json, not both");

    struct remote remote;
    enum exit_status status = remote_open(&remote, invocation, HANDLER_TIMEOUT);
    if (status == STATUS_DONE)
        status = params_pack(invocation, &remote, 1, &params, &kwargs);
    if (status == STATUS_DONE)
        status = (cli_has(invocation, "stream") ? call_stream : call_once)(
            invocation, &remote, buf_span(&params), buf_span(&kwargs));
    remote_close(&remote);
    buf_release(&params);
    buf_release(&kwargs);
    return status;
}

const struct command command_call = {
    .name = "call",
    .operands = "METHOD [ARG | KEY=VALUE]...",
    .summary = "call a method and print its result as JSON",
    .details =
        "An ARG or a VALUE is JSON if it parses, @FILE is that file's bytes (@- is standard\n"
        "input), and anything else is a string. A command gets each ARG but @FILE as it was typed.",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .options = (const struct cli_option[]){{"raw", NULL, "print a string's or binary's own bytes"},
                                           {"stream", NULL, "print each item as it comes"},
                                           PARAMS_OPTION,
                                           {0}},
    .shared_options = cli_client_options,
    .run = call,
};
