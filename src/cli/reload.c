/* reload.c: `mwpool reload` loads the settings and the code again, and waits for the outcome. */
#include <inttypes.h>

#include "cli/remote.h"
#include "cli/status.h"
#include "cli/view.h"

static void view_reloaded(struct buf *out, struct span result)
{
    struct span item;

    for (struct span rest = items_of(member_value(result, "pools")); read_value(&rest, &item);) {
        buf_printf(out, "Pool ");
        text_escape(out, member_text(item, "name"));
        buf_printf(out, " serves generation %" PRIu64 ".\n", member_uint(item, "generation"));
    }
    for (struct span rest = items_of(member_value(result, "needs_restart"));
         read_str(&rest, &item);) {
        buf_printf(out, "Needs a restart: ");
        text_escape(out, item);
        buf_printf(out, "\n");
    }
    status_view_unserved(out, result);
}

static enum exit_status reload(const struct invocation *invocation)
{
    return remote_show(invocation, "pool.reload", NO_PARAMS, WORKERS_TIMEOUT, view_reloaded);
}

const struct command command_reload = {
    .name = "reload",
    .summary = "load the settings and the code again, without failing a request",
    .details =
        "Waits until the new code serves. If it cannot, nothing changes, the reason is printed\n"
        "and the exit status is 1.",
    .shared_options = cli_client_options,
    .run = reload,
    .effect = EFFECT_MANAGES,
};
