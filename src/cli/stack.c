/* stack.c: `mwpool stack` shows where a live worker is. */
#include "base/units.h"
#include "cli/remote.h"
#include "cli/view.h"
#include "wire/pack.h"

#define STACK_TIMEOUT_NS (20 * SECOND) /* more than the server allows itself */

static struct buf heading;

static void describe_work(struct span worker)
{
    const struct span http = member_text(worker, "http");

    if (http.size == 0)
        return;
    buf_printf(&heading, "Running ");
    text_escape(&heading, http);
    buf_printf(&heading, ", for %s.\n\n", member_duration(worker, "busy_for").text);
}

/* A view that holds the loop cannot say what it serves, but the router can. A caller that may not
 * ask for the status goes without. */
static void find_work(const struct remote *remote, uint32_t pid)
{
    struct mw_answer *answer = mw_client_call(remote->client, "pool.status", NULL, 0, NULL);
    struct span pools = {0};
    struct span pool;
    struct span worker;

    if (mw_answer_code(answer) == MW_OK)
        pools = items_of(member_value(answer_result_span(answer), "pools"));
    while (read_value(&pools, &pool)) {
        for (struct span rest = items_of(member_value(pool, "workers"));
             read_value(&rest, &worker);)
            if (member_uint(worker, "pid") == pid)
                describe_work(worker);
    }
    mw_answer_free(answer);
}

static void view_stack(struct buf *out, struct span result)
{
    struct span text;

    buf_append(out, heading.data, heading.size);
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

    struct remote remote;
    struct buf result = {0};
    enum exit_status status = remote_open(&remote, invocation, STACK_TIMEOUT_NS);

    if (status == STATUS_DONE)
        status = remote_call(&remote, "pool.stack", buf_span(&params), &result);
    if (status == STATUS_DONE) {
        find_work(&remote, pid);
        status = remote_print_result(&remote, buf_span(&result), view_stack);
    }
    remote_close(&remote);
    buf_release(&heading);
    buf_release(&result);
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
    .effect = EFFECT_LOOKS,
};
