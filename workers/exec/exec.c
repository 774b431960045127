/* exec.c: serve each of the pool's `exec` commands as a method. It turns a request into a command
 * line, and a finished command into an answer. No shell is involved. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "run.h"
#include "words.h"

#define COMMAND_LINE_MAX ((size_t)2 << 20) /* as Linux's usual limit, pointers included */

enum {
    NUMBER_SIZE = 32,
    DOUBLE_DIGITS = 17,
};

static struct words *commands;

/* With the fewest digits that read back as the same number. */
static void format_double(char text[NUMBER_SIZE], double value)
{
    for (int digits = DOUBLE_DIGITS - 2; digits <= DOUBLE_DIGITS; digits++) {
        (void)snprintf(text, NUMBER_SIZE, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            return;
    }
}

/* False if the value has no form as a word. */
static bool word_of(const msgpack_object *value, char space[NUMBER_SIZE], msgpack_object_str *word)
{
    switch (value->type) {
    case MSGPACK_OBJECT_STR:
        *word = value->via.str;
        return word->size == 0 || memchr(word->ptr, '\0', word->size) == NULL;
    case MSGPACK_OBJECT_BOOLEAN:
        (void)snprintf(space, NUMBER_SIZE, "%s", value->via.boolean ? "true" : "false");
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        (void)snprintf(space, NUMBER_SIZE, "%" PRIu64, value->via.u64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        (void)snprintf(space, NUMBER_SIZE, "%" PRId64, value->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        format_double(space, value->via.f64);
        break;
    default:
        return false;
    }
    *word = (msgpack_object_str){(uint32_t)strlen(space), space};
    return true;
}

static bool reject(struct mw_request *request, enum mw_code code, const char *message)
{
    MW_FAIL(request, .code = code, .not_started = true, .message = message);
    return false;
}

static bool reject_too_long(struct mw_request *request)
{
    return reject(request, MW_BAD_REQUEST,
                  "the arguments are too long for a command line; send the data as one binary "
                  "argument, which goes to standard input");
}

/* Both are false after answering. */
static bool add_arguments(struct mw_request *request, msgpack_object_array arguments,
                          struct words *line, msgpack_object_bin *input)
{
    bool has_input = false;
    size_t total = 0;

    for (uint32_t i = 0; i < arguments.size; i++) {
        char space[NUMBER_SIZE];
        msgpack_object_str word;

        if (arguments.ptr[i].type == MSGPACK_OBJECT_BIN) {
            if (has_input)
                return reject(request, MW_BAD_REQUEST,
                              "only one argument can be binary: it goes to standard input");
            has_input = true;
            *input = arguments.ptr[i].via.bin;
            continue;
        }
        if (!word_of(&arguments.ptr[i], space, &word))
            return reject(request, MW_BAD_REQUEST,
                          "a command's argument must be a string with no NUL, a number, a "
                          "boolean or binary");
        total += word.size + 1 + sizeof(char *);
        if (total > COMMAND_LINE_MAX || !words_add(line, word.ptr, word.size))
            return reject_too_long(request);
    }
    return true;
}

static bool build_line(struct mw_request *request, struct words *line, msgpack_object_bin *input)
{
    const struct words *command = mw_context(request);
    msgpack_object params = mw_params(request);

    for (size_t i = 0; i < command->count; i++) {
        if (!words_add(line, command->list[i], strlen(command->list[i])))
            return reject_too_long(request);
    }
    if (params.type == MSGPACK_OBJECT_ARRAY)
        return add_arguments(request, params.via.array, line, input);
    if (params.type == MSGPACK_OBJECT_MAP && params.via.map.size == 0)
        return true;
    return reject(request, MW_BAD_REQUEST,
                  "a command takes its arguments by position, not by name");
}

static msgpack_object text_or_bytes(const char *data, size_t size)
{
    return mw_is_utf8(data, size) ? mw_string(data, size) : mw_bytes(data, size);
}

/* Without the piece of a character at which the tail may start. */
static msgpack_object_str errors_of(const struct run *run)
{
    msgpack_object_str tail = {(uint32_t)run->errors_size, run->errors};

    for (int i = 0; i < 3 && run->errors_size == sizeof(run->errors) && (*tail.ptr & 0xc0) == 0x80;
         i++)
        tail = (msgpack_object_str){tail.size - 1, tail.ptr + 1};
    return tail;
}

/* `figure` names the number that goes into the error's data, if there is one. */
static void fail(struct mw_request *request, const struct run *run, enum mw_code code,
                 const char *type, const char *what, const char *figure, int number)
{
    msgpack_object_str tail = errors_of(run);
    char message[STDERR_TAIL_BYTES + 512];
    int shown = (int)tail.size;
    msgpack_object_kv data[] = {
        {mw_text("stderr"), text_or_bytes(tail.ptr, tail.size)},
        {mw_text(figure), mw_int(number)},
    };

    while (shown > 0 && (tail.ptr[shown - 1] == '\n' || tail.ptr[shown - 1] == '\r'))
        shown--;
    (void)snprintf(message, sizeof(message), "%.255s %s%s%.*s", run->argv[0], what,
                   shown > 0 ? ": " : "", shown, tail.ptr);
    MW_FAIL(request, .code = code, .type = type, .message = message,
            .data = mw_map(data, figure != NULL ? 2 : 1));
}

static void answer_ended(struct mw_request *request, const struct run *run)
{
    char what[64];

    if (run->signal != 0) {
        const char *name = sigabbrev_np(run->signal);

        (void)snprintf(what, sizeof(what), "was killed by SIG%s", name != NULL ? name : "RT");
        fail(request, run, MW_HANDLER, "signal", what, "signal", run->signal);
    } else if (run->status != 0) {
        (void)snprintf(what, sizeof(what), "exited with status %d", run->status);
        fail(request, run, MW_HANDLER, "exit", what, "status", run->status);
    } else {
        mw_return(request, text_or_bytes(run->output.data, run->output.size));
    }
}

static void answer(struct mw_request *request, const struct run *run, enum mw_code code)
{
    if (code == MW_OK)
        answer_ended(request, run);
    else if (code == MW_TOO_LARGE)
        fail(request, run, code, NULL, "wrote more than max_message, and was killed", NULL, 0);
    else if (code == MW_TIMEOUT)
        fail(request, run, code, NULL, "ran out of time, and was killed", NULL, 0);
    else if (run->error == E2BIG)
        reject_too_long(request);
    else if (run->error != 0)
        mw_fail(request, "spawn", "cannot run %s: %s", run->argv[0], strerror(run->error));
    else
        mw_fail(request, "abandoned", "%s was killed: %s", run->argv[0], mw_last_error());
}

static void exec_command(struct mw_request *request)
{
    struct run run = {.output_limit = (size_t)mw_setting("max_message").via.u64};
    struct words line = {0};

    if (build_line(request, &line, &run.input)) {
        run.argv = line.list;
        answer(request, &run, run_command(&run, request));
    }
    msgpack_sbuffer_destroy(&run.output);
    words_release(&line);
}

static bool add_command(struct words *command, msgpack_object_str name, msgpack_object_str text)
{
    const char *problem = words_split(command, text.ptr, text.size);
    char method[512], doc[256];

    (void)snprintf(method, sizeof(method), "%.*s", (int)name.size, name.ptr);
    if (problem != NULL) {
        mw_boot_error("the command of method \"%s\" cannot be used: %s", method, problem);
        return false;
    }
    /* Only the program: its arguments may hold secrets, and any client can read this. */
    (void)snprintf(doc, sizeof(doc), "Runs %s.", command->list[0]);
    return mw_add_method(
        &(struct mw_method){
            .name = method, .handler = exec_command, .doc = doc, .context = command},
        sizeof(struct mw_method));
}

static bool load(void)
{
    msgpack_object setting = mw_setting("exec");
    uint32_t count = setting.type == MSGPACK_OBJECT_MAP ? setting.via.map.size : 0;

    commands = count > 0 ? calloc(count, sizeof(*commands)) : NULL;
    if (commands == NULL) {
        mw_boot_error("%s", count > 0 ? strerror(ENOMEM) : "the pool has no `exec` commands");
        return false;
    }
    for (uint32_t i = 0; i < count; i++) {
        const msgpack_object_kv *entry = &setting.via.map.ptr[i];

        if (!add_command(&commands[i], entry->key.via.str, entry->val.via.str))
            return false;
    }
    return true;
}

MW_MODULE(.load = load);
