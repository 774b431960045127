/* scale.c: `mwpool scale` changes how many workers a pool has. */
#include <inttypes.h>

#include "base/units.h"
#include "cli/remote.h"
#include "cli/view.h"
#include "wire/pack.h"

static void view_scaled(struct buf *out, struct span result)
{
    uint64_t low = member_uint(result, "min_workers");
    uint64_t high = member_uint(result, "max_workers");

    buf_printf(out, "Pool ");
    text_escape(out, member_text(result, "pool"));
    buf_printf(out, " is set to %" PRIu64, low);
    if (high != low)
        buf_printf(out, "..%" PRIu64, high);
    buf_printf(out, " worker%s.\n", low == 1 && high == 1 ? "" : "s");
}

static enum exit_status scale(const struct invocation *invocation)
{
    const char *range = invocation->operands[invocation->operand_count - 1];
    uint32_t low = 0;
    uint32_t high = 0;
    const char *problem = units_parse_range(range, &low, &high);
    struct buf params = {0};

    if (problem != NULL)
        return cli_misuse(invocation, "\"%s\": %s", range, problem);
    pack_array(&params, 3);
    pack_text(&params, invocation->operand_count > 1 ? invocation->operands[0] : NULL);
    pack_uint(&params, low);
    pack_uint(&params, high);

    enum exit_status status =
        remote_show(invocation, "pool.scale", buf_span(&params), ROUTER_TIMEOUT, view_scaled);
    buf_release(&params);
    return status;
}

const struct command command_scale = {
    .name = "scale",
    .operands = "[POOL] N|MIN..MAX",
    .summary = "set the number of a pool's workers",
    .min_operands = 1,
    .max_operands = 2,
    .shared_options = cli_client_options,
    .run = scale,
    .effect = EFFECT_MANAGES,
};
