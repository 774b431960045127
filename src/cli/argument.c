/* argument.c: pack the words of a command line, and lines of input. */
#include "cli/argument.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/remote.h"
#include "wire/pack.h"

enum {
    EXACT_DIGITS_MAX = 19 /* so many always fit in 64 bits */
};

bool argument_pack_text(struct buf *out, enum argument_style style, struct span text,
                        struct mw_json_error *error)
{
    /* Even if it is not UTF-8, as a file's name may be: binary would go to standard input. */
    if (style != ARGUMENTS_JSON) {
        pack_str(out, text);
        return true;
    }

    size_t size = 0;
    char *packed = mw_json_to_msgpack(text.data, text.size, &size, error);

    if (packed == NULL && errno != EINVAL)
        return false;
    if (packed != NULL)
        buf_append(out, packed, size);
    else if (text_is_utf8(text))
        pack_str(out, text);
    else
        pack_bin(out, text);
    free(packed);
    return true;
}

static enum exit_status pack_file(struct buf *out, const char *path)
{
    struct buf bytes = {0};
    int fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                    : open(path, O_RDONLY | O_CLOEXEC);
    const char *problem = fd < 0 ? strerror(errno) : file_read_rest(fd, REMOTE_MESSAGE_MAX, &bytes);

    fd_close(&fd);
    if (problem == NULL)
        pack_bin(out, buf_span(&bytes));
    buf_release(&bytes);
    if (problem != NULL)
        return cli_fail(STATUS_USAGE, "cannot read %s: %s", path, problem);
    return STATUS_DONE;
}

static bool names_file(const char *word)
{
    return word[0] == '@' && word[1] != '\0';
}

enum exit_status argument_pack(struct buf *out, enum argument_style style, const char *word)
{
    struct mw_json_error error;
    enum exit_status status = STATUS_DONE;

    if (style != ARGUMENTS_TEXT && names_file(word))
        status = pack_file(out, word + 1);
    else if (!argument_pack_text(out, style, span_of(word), &error))
        status = cli_fail(STATUS_USAGE,
                          "cannot convert the JSON %.60s (%s); in double quotes it is a string",
                          word, error.message);
    return out->failed ? cli_fail(STATUS_FAILED, "out of memory") : status;
}

/* The KEY of KEY=VALUE; empty unless that is an identifier, so that a URL stays a string. */
static struct span key_of(const char *word)
{
    size_t size = 0;

    while (isalnum((unsigned char)word[size]) || word[size] == '_')
        size++;
    return (struct span){word, word[size] == '=' && !isdigit((unsigned char)word[0]) ? size : 0};
}

static bool is_json(const char *word)
{
    size_t size = 0;
    char *packed = mw_json_to_msgpack(word, strlen(word), &size, NULL);
    const bool parses = packed != NULL || errno != EINVAL;

    free(packed);
    return parses;
}

bool argument_is_unambiguous(const char *word)
{
    if (names_file(word) ||
        (text_is_made_of(word, TEXT_DIGITS) && strlen(word) <= EXACT_DIGITS_MAX))
        return true;
    return text_is_utf8(span_of(word)) && key_of(word).size == 0 && !is_json(word);
}

static enum exit_status pack_named(const struct invocation *invocation, char *const *words,
                                   size_t count, struct buf *out)
{
    enum exit_status status = STATUS_DONE;

    pack_map(out, count);
    for (size_t i = 0; i < count && status == STATUS_DONE; i++) {
        struct span key = key_of(words[i]);

        if (key.size == 0)
            return cli_misuse(invocation,
                              "positional arguments come before KEY=VALUE; to pass %s as a "
                              "string, put it in double quotes",
                              words[0]);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strncmp(words[earlier], key.data, key.size + 1) == 0)
                return cli_misuse(invocation, "%.*s is given twice", (int)key.size, key.data);
        pack_str(out, key);
        status = argument_pack(out, ARGUMENTS_JSON, words[i] + key.size + 1);
    }
    return status;
}

enum exit_status argument_pack_operands(const struct invocation *invocation,
                                        enum argument_style style, int first, struct buf *params,
                                        struct buf *kwargs)
{
    char *const *words = invocation->operands + first;
    const size_t count = (size_t)(invocation->operand_count - first);
    enum exit_status status = STATUS_DONE;
    size_t positional = 0;

    while (positional < count && (style != ARGUMENTS_JSON || key_of(words[positional]).size == 0))
        positional++;
    if (positional == 0 && count > 0)
        return pack_named(invocation, words, count, params);
    pack_array(params, positional);
    for (size_t i = 0; i < positional && status == STATUS_DONE; i++)
        status = argument_pack(params, style, words[i]);
    if (status == STATUS_DONE && positional < count)
        status = pack_named(invocation, words + positional, count - positional, kwargs);
    return status;
}
