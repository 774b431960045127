/* quarantine.c: `mwpool quarantine` lists or releases the calls that keep killing workers. */
#include <inttypes.h>

#include "cli/remote.h"
#include "cli/view.h"

static void view_entries(struct buf *out, struct span result)
{
    struct table table = {
        (const char *const[]){"METHOD", "POOL", ">KILLS", ">REMAINING", "INCIDENT", NULL}};
    struct span rest = items_of(result);
    struct span entry;

    if (rest.size == 0)
        buf_printf(out, "Nothing is quarantined.\n");
    while (read_value(&rest, &entry)) {
        table_text(&table, member_text(entry, "method"));
        table_text(&table, member_text(entry, "pool"));
        table_printf(&table, "%" PRIu64, member_uint(entry, "kills"));
        table_printf(&table, "%s", member_duration(entry, "remaining").text);
        table_text(&table, member_text(entry, "incident"));
    }
    table_finish(&table, out, 0);
}

static void view_cleared(struct buf *out, struct span result)
{
    uint64_t count = 0;

    if (read_uint(&result, &count))
        buf_printf(out, "Released %" PRIu64 " call%s from quarantine.\n", count,
                   count == 1 ? "" : "s");
}

static enum exit_status quarantine(const struct invocation *invocation)
{
    if (invocation->operand_count == 0)
        return remote_show(invocation, "pool.quarantine", NO_PARAMS, ROUTER_TIMEOUT, view_entries);
    if (strcmp(invocation->operands[0], "clear") != 0)
        return cli_misuse(invocation, "quarantine takes \"clear\" or nothing, not \"%s\"",
                          invocation->operands[0]);
    return remote_show(invocation, "pool.quarantine_clear", NO_PARAMS, ROUTER_TIMEOUT,
                       view_cleared);
}

const struct command command_quarantine = {
    .name = "quarantine",
    .operands = "[clear]",
    .summary = "list or release the calls that are refused for killing workers",
    .max_operands = 1,
    .shared_options = cli_client_options,
    .run = quarantine,
    .effect = EFFECT_MANAGES,
};
