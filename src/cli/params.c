/* params.c: learn whether a method is a command, and read its arguments accordingly. */
#include "cli/params.h"

#include <poll.h>

#include "wire/answer.h"
#include "wire/pack.h"

#define BOOT_POLL_NS (50 * MILLISECOND)

static enum exit_status read_option(const struct invocation *invocation, enum argument_style *style)
{
    const char *given = cli_value(invocation, "args");

    if (strcmp(given, "text") != 0 && strcmp(given, "json") != 0)
        return cli_misuse(invocation, "--args %s: expected text or json", given);
    *style = strcmp(given, "text") == 0 ? ARGUMENTS_TEXT : ARGUMENTS_JSON;
    return STATUS_DONE;
}

/* A call waits for a server that is still booting, so this does too. */
static struct mw_answer *ask_is_command(const struct remote *remote, const char *method,
                                        int64_t timeout_ns)
{
    const int64_t deadline_ns = clock_now_ns() + timeout_ns;
    struct mw_answer *answer = NULL;
    struct buf params = {0};

    pack_array(&params, 1);
    pack_text(&params, method);
    for (;;) {
        const struct mw_client_call_options options = {
            sizeof(options), (uint32_t)MAX(clock_poll_ms(deadline_ns), 1)};

        answer =
            mw_client_call(remote->client, "pool.is_command", params.data, params.size, &options);
        if (mw_answer_code(answer) != MW_UNAVAILABLE || clock_now_ns() + BOOT_POLL_NS > deadline_ns)
            break;
        mw_answer_free(answer);
        (void)poll(NULL, 0, BOOT_POLL_NS / MILLISECOND);
    }
    buf_release(&params);
    return answer;
}

static enum argument_style style_of(const struct mw_answer *answer)
{
    return span_is(answer_result_span(answer), "\xc3") ? ARGUMENTS_WORDS : ARGUMENTS_JSON;
}

/* A server without pool.is_command still takes the call. After any other failure, to go on would be
 * to guess. */
static enum exit_status check_answer(const struct remote *remote, const struct mw_answer *answer)
{
    const enum mw_code code = mw_answer_code(answer);

    return code == MW_NOT_FOUND || code == MW_DENIED ? STATUS_DONE : remote_check(remote, answer);
}

enum exit_status params_choose_style(const struct invocation *invocation,
                                     const struct remote *remote, const char *method,
                                     int64_t timeout_ns, enum argument_style *style)
{
    if (cli_has(invocation, "args"))
        return read_option(invocation, style);

    struct mw_answer *answer = ask_is_command(remote, method, timeout_ns);
    const enum exit_status status = check_answer(remote, answer);

    *style = style_of(answer);
    mw_answer_free(answer);
    return status;
}

static bool style_matters(const struct invocation *invocation, int first)
{
    for (int i = first; i < invocation->operand_count; i++) {
        if (!argument_is_unambiguous(invocation->operands[i]))
            return true;
    }
    return false;
}

enum exit_status params_pack(const struct invocation *invocation, const struct remote *remote,
                             int first, struct buf *params, struct buf *kwargs)
{
    enum argument_style style = ARGUMENTS_JSON;
    enum exit_status status = STATUS_DONE;
    struct mw_answer *answer = NULL;

    if (cli_has(invocation, "args")) {
        status = read_option(invocation, &style);
    } else if (style_matters(invocation, first)) {
        answer = ask_is_command(remote, invocation->operands[first - 1], remote->timeout_ns);
        style = style_of(answer);
    }
    /* Bad usage is reported ahead of a missing server, as it is for every other command. */
    if (status == STATUS_DONE)
        status = argument_pack_operands(invocation, style, first, params, kwargs);
    if (status == STATUS_DONE && answer != NULL)
        status = check_answer(remote, answer);
    mw_answer_free(answer);
    return status;
}
