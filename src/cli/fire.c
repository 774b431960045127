/* fire.c: `mwpool fire` fires one event. */
#include "cli/argument.h"
#include "cli/remote.h"
#include "wire/pack.h"

static enum exit_status fire(const struct invocation *invocation)
{
    struct buf params = {0};

    pack_array(&params, 2);
    pack_str(&params, span_of(invocation->operands[0]));

    enum exit_status status = argument_pack(
        &params, ARGUMENTS_JSON, invocation->operand_count > 1 ? invocation->operands[1] : "null");
    if (status == STATUS_DONE)
        status = remote_show(invocation, "event.fire", buf_span(&params), ROUTER_TIMEOUT, NULL);
    buf_release(&params);
    return status;
}

const struct command command_fire = {
    .name = "fire",
    .operands = "TAG [DATA]",
    .summary = "fire an event",
    .details =
        "DATA is JSON if it parses, @FILE is that file's bytes, and anything else is a string.",
    .min_operands = 1,
    .max_operands = 2,
    .shared_options = cli_client_options,
    .run = fire,
};
