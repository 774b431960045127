/* stack.c: `mwpool stack` shows where a live worker is. */
#include "base/units.h"
#include "cli/remote.h"
#include "cli/view.h"
#include "wire/pack.h"

#define STACK_TIMEOUT_NS (20 * SECOND) /* more than the server allows itself */

static void view_stack(struct buf *out, struct span result)
{
    struct span text;

    if (read_str(&result, &text))
        view_page(out, text);
}

static enum exit_status stack(const struct invocation *invocation)
{
    const char *word = invocation->operands[0];
    struct buf params = {0};
    uint32_t pid;

    if (units_parse_count(word, &pid) != NULL || pid == 0 || pid > INT32_MAX)
        return cli_misuse(invocation, "\"%s\" is not a pid; 'mwpool status' lists them", word);
    pack_array(&params, 1);
    pack_uint(&params, pid);

    enum exit_status status =
        remote_show(invocation, "pool.stack", buf_span(&params), STACK_TIMEOUT_NS, view_stack);

    buf_release(&params);
    return status;
}

const struct command command_stack = {
    .name = "stack",
    .operands = "PID",
    .summary = "show a live worker's stacks; it carries on",
    .min_operands = 1,
    .max_operands = 1,
    .shared_options = cli_client_options,
    .run = stack,
};
