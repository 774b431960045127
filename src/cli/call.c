/* call.c: `mwpool call` makes one call and prints its result. */
#include <ctype.h>
#include <unistd.h>

#include "cli/argument.h"
#include "cli/remote.h"
#include "cli/view.h"
#include "wire/pack.h"
#include "wire/read.h"

/* The KEY of KEY=VALUE; empty unless that is an identifier, so that a URL stays a string. */
static struct span key_of(const char *word)
{
    size_t size = 0;

    while (isalnum((unsigned char)word[size]) || word[size] == '_')
        size++;
    return (struct span){word, word[size] == '=' && !isdigit((unsigned char)word[0]) ? size : 0};
}

static enum exit_status pack_params(const struct invocation *invocation, struct buf *params)
{
    char *const *words = invocation->operands + 1;
    const size_t count = (size_t)invocation->operand_count - 1;
    const bool named = count > 0 && key_of(words[0]).size > 0;
    enum exit_status status = STATUS_DONE;

    (named ? pack_map : pack_array)(params, count);
    for (size_t i = 0; i < count && status == STATUS_DONE; i++) {
        struct span key = key_of(words[i]);

        if ((key.size > 0) != named)
            return cli_misuse(invocation,
                              "arguments are all positional or all KEY=VALUE; to pass %s as a "
                              "string, put it in double quotes",
                              named ? words[0] : words[i]);
        for (size_t earlier = 0; named && earlier < i; earlier++)
            if (strncmp(words[earlier], key.data, key.size + 1) == 0)
                return cli_misuse(invocation, "%.*s is given twice", (int)key.size, key.data);
        if (named)
            pack_str(params, key);
        status = argument_pack(params, words[i] + (named ? key.size + 1 : 0));
    }
    return status;
}

static void view_raw(struct buf *out, struct span result)
{
    struct span bytes;

    if (!read_str(&result, &bytes) && !read_bin(&result, &bytes))
        view_result(out, result);
    else if (isatty(STDOUT_FILENO))
        view_lines(out, bytes);
    else
        buf_append(out, bytes.data, bytes.size);
}

static enum exit_status call(const struct invocation *invocation)
{
    const bool raw = cli_has(invocation, "raw");
    struct buf params = {0};

    if (raw && cli_has(invocation, "json"))
        return cli_misuse(invocation, "give --raw or --json, not both");

    enum exit_status status = pack_params(invocation, &params);
    if (status == STATUS_DONE)
        status = remote_show(invocation, invocation->operands[0], buf_span(&params), REMOTE_PATIENT,
                             raw ? view_raw : view_result);
    buf_release(&params);
    return status;
}

const struct command command_call = {
    .name = "call",
    .operands = "METHOD [ARG | KEY=VALUE]...",
    .summary = "call a method and print its result as JSON",
    .details =
        "An ARG or a VALUE is JSON if it parses, @FILE is that file's bytes (@- is standard\n"
        "input), and anything else is a string.",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .options =
        (const struct cli_option[]){{"raw", NULL, "print a string's or binary's own bytes"}, {0}},
    .shared_options = cli_client_options,
    .run = call,
};
