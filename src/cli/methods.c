/* methods.c: `mwpool methods` lists what can be called. */
#include "cli/remote.h"
#include "cli/view.h"

static void view_methods(struct buf *out, struct span result)
{
    struct table table = {(const char *const[]){"METHOD", "POOL", "DESCRIPTION", NULL}};
    struct span method;

    for (struct span rest = items_of(result); read_value(&rest, &method);) {
        table_text(&table, member_text(method, "name"));
        table_text(&table, member_text(method, "pool"));
        table_text(&table, member_text(method, "doc"));
    }
    table_finish(&table, out, 0);
}

static enum exit_status methods(const struct invocation *invocation)
{
    return remote_show(invocation, "pool.methods", NO_PARAMS, ROUTER_TIMEOUT, view_methods);
}

const struct command command_methods = {
    .name = "methods",
    .summary = "list the methods, with their pools",
    .shared_options = cli_client_options,
    .run = methods,
    .effect = EFFECT_LOOKS,
};
