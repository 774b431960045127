/* exec.c: serve each of the pool's `exec` commands as a method. It turns a request into a command
 * line, and a finished command into an answer. No shell is involved. */
#include <argz.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "base/words.h"
#include "run.h"

#define COMMAND_LINE_MAX (2 * MIB) /* as Linux's usual limit, pointers included */

enum {
    SHOWN_WORD_MAX = 64
};

struct command {
    struct buf words;
    bool takes_dashes; /* it ends with --, or its method has allow_options */
};

static struct command *commands;

/* JSON's spelling reads back as the same number, whatever locale the pool's other code has set. A
 * whole number goes without its ".0", since programs that take a count refuse that. */
static void add_double(struct buf *line, double value)
{
    if (!isfinite(value)) {
        buf_printf(line, "%s", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }

    const msgpack_object number = {MSGPACK_OBJECT_FLOAT64, {.f64 = value}};
    char *text = mw_json_from_object(&number, 0);
    if (text == NULL)
        line->failed = true;
    else
        buf_append(line, text, strlen(text) - (text_glob("*.0", text) ? strlen(".0") : 0));
    free(text);
}

/* False if the value has no form as a word. */
static bool add_word(struct buf *line, const msgpack_object *value)
{
    const struct span text = {value->via.str.ptr, value->via.str.size};

    if (value->type == MSGPACK_OBJECT_STR && span_find(text, 0, '\0') == text.size)
        buf_append(line, text.data, text.size);
    else if (value->type == MSGPACK_OBJECT_BOOLEAN)
        buf_printf(line, "%s", value->via.boolean ? "true" : "false");
    else if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        buf_printf(line, "%" PRIu64, value->via.u64);
    else if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        buf_printf(line, "%" PRId64, value->via.i64);
    else if (value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64)
        add_double(line, value->via.f64);
    else
        return false;
    buf_append(line, "", 1);
    return true;
}

static bool reject(struct mw_request *request, const char *message)
{
    MW_FAIL(request, .code = MW_BAD_REQUEST, .not_started = true, .message = message);
    return false;
}

static bool reject_too_long(struct mw_request *request)
{
    return reject(request,
                  "the arguments are too long for a command line; send the data as one binary "
                  "argument, which goes to standard input");
}

static bool reject_option(struct mw_request *request, const char *word)
{
    const struct span shown = text_prefix(span_of(word), SHOWN_WORD_MAX);
    char *message = xasprintf(
        "the argument \"%.*s\" starts with a dash, so the command could take it for an option; to "
        "pass it as text, end the command with --; to allow options, give the method "
        "allow_options: true (--set methods.%s.allow_options=true)",
        (int)shown.size, shown.data, mw_info(request)->method);

    reject(request, message);
    free(message);
    return false;
}

/* It is the word that is checked, since a negative number is an option to many programs, such as
 * kill and head. False after answering. */
static bool add_argument(struct mw_request *request, struct buf *line, const msgpack_object *value)
{
    const struct command *command = mw_context(request);
    const size_t start = line->size;

    if (!add_word(line, value))
        return reject(request, "a command's argument must be a string with no NUL, a number, a "
                               "boolean or binary");
    if (!command->takes_dashes && !line->failed && line->data[start] == '-')
        return reject_option(request, line->data + start);
    return true;
}

/* False after answering. */
static bool build_line(struct mw_request *request, struct buf *line, msgpack_object_bin *input)
{
    const struct command *command = mw_context(request);
    const msgpack_object params = mw_params(request);
    const bool is_array = params.type == MSGPACK_OBJECT_ARRAY;
    bool has_input = false;

    if (!is_array && (params.type != MSGPACK_OBJECT_MAP || params.via.map.size > 0))
        return reject(request, "a command takes its arguments by position, not by name");
    buf_append(line, command->words.data, command->words.size);
    for (uint32_t i = 0; is_array && i < params.via.array.size; i++) {
        const msgpack_object *argument = &params.via.array.ptr[i];

        if (argument->type == MSGPACK_OBJECT_BIN) {
            if (has_input)
                return reject(request,
                              "only one argument can be binary: it goes to standard input");
            has_input = true;
            *input = argument->via.bin;
        } else if (!add_argument(request, line, argument)) {
            return false;
        }
        if (line->size + i * sizeof(char *) > COMMAND_LINE_MAX)
            return reject_too_long(request);
    }
    return !line->failed || reject_too_long(request);
}

static msgpack_object text_or_bytes(const char *data, size_t size)
{
    return mw_is_utf8(data, size) ? mw_string(data, size) : mw_bytes(data, size);
}

/* `figure` names the number that goes into the error's data, if there is one. */
static void fail(struct mw_request *request, const struct run *run, enum mw_code code,
                 const char *type, const char *what, const char *figure, int number)
{
    const struct span tail = tail_text(&run->errors);
    char message[TAIL_BYTES + 512];
    int shown = (int)tail.size;
    msgpack_object_kv data[] = {
        {mw_text("stderr"), text_or_bytes(tail.data, tail.size)},
        {mw_text(figure), mw_int(number)},
    };

    while (shown > 0 && (tail.data[shown - 1] == '\n' || tail.data[shown - 1] == '\r'))
        shown--;
    (void)snprintf(message, sizeof(message), "%.255s %s%s%.*s", run->argv[0], what,
                   shown > 0 ? ": " : "", shown, tail.data);
    MW_FAIL(request, .code = code, .type = type, .message = message,
            .data = mw_map(data, figure != NULL ? 2 : 1));
}

static void answer_ended(struct mw_request *request, const struct run *run)
{
    const struct piped_end *end = &run->end;
    const struct phrase what = text_ending(end->signal, end->status);

    if (end->signal != 0)
        fail(request, run, MW_HANDLER, "signal", what.text, "signal", end->signal);
    else if (end->status != 0)
        fail(request, run, MW_HANDLER, "exit", what.text, "status", end->status);
    else
        mw_return(request, text_or_bytes(run->output.data, run->output.size));
}

static void answer(struct mw_request *request, const struct run *run, enum mw_code code)
{
    if (code == MW_OK)
        answer_ended(request, run);
    else if (code == MW_TOO_LARGE)
        fail(request, run, code, NULL, "wrote more than max_message, and was killed", NULL, 0);
    else if (code == MW_TIMEOUT)
        fail(request, run, code, NULL, "ran out of time, and was killed", NULL, 0);
    else if (run->end.error == E2BIG)
        reject_too_long(request);
    else if (run->end.error != 0)
        mw_fail(request, "spawn", "cannot run %s: %s", run->argv[0], strerror(run->end.error));
    else
        mw_fail(request, "abandoned", "%s was killed: %s", run->argv[0], mw_last_error());
}

static void exec_command(struct mw_request *request)
{
    struct run run = {.output_limit = (size_t)mw_setting("max_message").via.u64};
    struct buf line = {0};

    if (build_line(request, &line, &run.input)) {
        run.argv = xcalloc(argz_count(line.data, line.size) + 1, sizeof(char *));
        argz_extract(line.data, line.size, run.argv);
        answer(request, &run, run_command(&run, request));
    }
    free(run.argv);
    buf_release(&run.output);
    buf_release(&line);
}

/* One further back may belong to a program that runs another, as in `env -- sort`. */
static bool ends_options(const struct buf *words)
{
    const char *before_last = memrchr(words->data, '\0', words->size - 1);

    return before_last != NULL && strcmp(before_last + 1, "--") == 0;
}

static bool add_command(struct command *command, msgpack_object_str name, msgpack_object settings)
{
    const msgpack_object_str text = mw_member(settings, "command").via.str;
    const char *problem = words_split(&command->words, (struct span){text.ptr, text.size});
    char method[512], doc[256];

    (void)snprintf(method, sizeof(method), "%.*s", (int)name.size, name.ptr);
    if (problem != NULL) {
        mw_boot_error("the command of method \"%s\" cannot be used: %s", method, problem);
        return false;
    }
    command->takes_dashes =
        mw_member(settings, "allow_options").via.boolean || ends_options(&command->words);
    /* Only the program: its arguments may hold secrets, and any client can read this. */
    (void)snprintf(doc, sizeof(doc), "Runs %s.", command->words.data);
    return mw_add_method(
        &(struct mw_method){
            .name = method, .handler = exec_command, .doc = doc, .context = command},
        sizeof(struct mw_method));
}

static bool load(void)
{
    msgpack_object setting = mw_setting("exec");
    uint32_t count = setting.type == MSGPACK_OBJECT_MAP ? setting.via.map.size : 0;

    if (count == 0) {
        mw_boot_error("the pool has no `exec` commands");
        return false;
    }
    commands = xcalloc(count, sizeof(*commands));
    for (uint32_t i = 0; i < count; i++) {
        const msgpack_object_kv *entry = &setting.via.map.ptr[i];

        if (!add_command(&commands[i], entry->key.via.str, entry->val))
            return false;
    }
    return true;
}

MW_MODULE(.load = load);
