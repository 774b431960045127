/* script.c: decode a file, fill in its tokens and parse it. Runs in `mwpool run`. */
#include "plan/script.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "base/file.h"
#include "base/text.h"
#include "plan/fill.h"
#include "plan/url.h"

json_t *script_refuse(struct script_fault *fault, size_t line, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(fault->cause, sizeof(fault->cause), format, args);
    va_end(args);
    fault->line = line;
    return NULL;
}

static bool has_extension(const char *name, const char *extension)
{
    size_t length = url_is_http(name) ? strcspn(name, "?#") : strlen(name);
    size_t size = strlen(extension);

    return length >= size && strncasecmp(name + length - size, extension, size) == 0;
}

static bool decode(struct buf *text, struct script_fault *fault)
{
    const char *problem = file_decode(text);

    if (problem != NULL)
        return script_refuse(fault, 0, "%s", problem);

    const size_t valid = text_utf8_size(buf_span(text));
    return valid == text->size || script_refuse(fault, text_line_at(buf_span(text), valid),
                                                "this is not UTF-8 text; save the file as UTF-8");
}

/* Quotes neither a token's value nor percent-encoding, which is mostly found in a URL's query. */
static bool refuse_missing(struct span missing, const json_t *pasted, size_t line,
                           struct script_fault *fault)
{
    const char *holder = fill_name_holding(pasted, missing);
    const char *name = missing.data + 1;
    const int size = (int)MIN(missing.size - 2, 80);

    if (holder != NULL)
        return script_refuse(fault, line,
                             "the token %.80s holds a %%NAME%% that has no value; if that is "
                             "percent-encoding, write \\%% for each of the two %%",
                             holder);
    if (isdigit((unsigned char)name[0]) && isxdigit((unsigned char)name[1]))
        return script_refuse(fault, line,
                             "the token %%%.2s...%% has no value; if that is percent-encoding, "
                             "write \\%%%.2s...\\%%",
                             name, name);
    return script_refuse(fault, line,
                         "the token %%%.*s%% has no value; set it, or write \\%%%.*s\\%% for the "
                         "text itself",
                         size, name, size, name);
}

static bool fill_tokens(struct buf *text, const json_t *tokens, json_t *pasted,
                        struct script_fault *fault)
{
    const struct scope scope = {NULL, tokens};
    const struct filling filling = {'%', '%', &scope, FILL_ESCAPES, SCRIPT_BYTES_MAX, pasted};
    struct span missing;
    enum fill_result result = fill_text(text, &filling, &missing);

    if (result == FILL_TOO_LARGE)
        return script_refuse(fault, 0, "with its tokens it is larger than %s",
                             text_size(SCRIPT_BYTES_MAX).text);
    if (result == FILL_DONE)
        return true;

    return refuse_missing(missing, pasted,
                          text_line_at(buf_span(text), (size_t)(missing.data - text->data)), fault);
}

static bool is_deeper_than(const json_t *value, unsigned depth)
{
    const char *key;
    json_t *member;

    if (depth == 0)
        return json_array_size(value) + json_object_size(value) > 0;
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (is_deeper_than(json_array_get(value, i), depth - 1))
            return true;
    }
    json_object_foreach ((json_t *)value, key, member) {
        if (is_deeper_than(member, depth - 1))
            return true;
    }
    return false;
}

/* What people most often mean by the character at which the parser gave up. */
static const char *json_hint(struct span text, size_t position)
{
    size_t at = MIN(position, text.size);

    if (at == 0)
        return "";

    char last = text.data[--at];
    while (at > 0 && strchr(" \t\r\n", text.data[at - 1]) != NULL)
        at--;
    if ((last == '}' || last == ']') && at > 0 && text.data[at - 1] == ',')
        return "; JSON allows no trailing comma";
    if (last == '/' || last == '#')
        return "; JSON has no comments, but a YAML plan may";
    return last == '\'' || (unsigned char)last >= 0x80 ? "; JSON quotes with a plain \"" : "";
}

/* jansson ends its message with the text at the fault, which may be a password. */
static json_t *refuse_json(struct span text, const json_error_t *error, struct script_fault *fault)
{
    const char *quote = strstr(error->text, " near '");

    return script_refuse(fault, (size_t)MAX(error->line, 0), "bad JSON at column %d: %.*s%s",
                         error->column, quote != NULL ? (int)(quote - error->text) : INT_MAX,
                         error->text, json_hint(text, (size_t)error->position));
}

static json_t *parse_json(struct span text, struct script_fault *fault)
{
    json_error_t error;
    json_t *root =
        json_loadb(text.data, text.size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &error);

    if (root == NULL && json_error_code(&error) == json_error_duplicate_key) {
        fault->repeated_key_line = (size_t)error.line;
        root = json_loadb(text.data, text.size, JSON_DECODE_ANY, &error);
    }
    if (root == NULL && json_error_code(&error) == json_error_null_character)
        return script_refuse(fault, (size_t)error.line, "a string may not hold U+0000");
    if (root == NULL && json_error_code(&error) != json_error_stack_overflow)
        return refuse_json(text, &error, fault);
    if (root != NULL && !is_deeper_than(root, SCRIPT_DEPTH_MAX))
        return root;
    json_decref(root);
    return script_refuse(fault, 0, "nested more than %d deep", SCRIPT_DEPTH_MAX);
}

/* A value that starts with * or ! is taken for an alias or a tag, which the complaint quotes. */
static json_t *parse_yaml(struct span text, const json_t *pasted, struct script_fault *fault)
{
    json_t *root = script_parse_yaml(text, fault);
    const char *word = root == NULL ? strpbrk(fault->cause, "*!") : NULL;
    const size_t size = word != NULL ? strcspn(word, " ") : 0;
    const char *holder = size > 1 ? fill_name_holding(pasted, (struct span){word, size}) : NULL;

    if (holder != NULL)
        script_refuse(fault, fault->line,
                      "YAML takes the value of the token %.80s for an alias or a tag; quote it",
                      holder);
    return root;
}

json_t *script_parse(const char *name, struct buf *text, const json_t *tokens, json_t *pasted,
                     struct script_fault *fault)
{
    bool is_json = has_extension(name, ".json");

    if (!is_json && !has_extension(name, ".yaml") && !has_extension(name, ".yml"))
        return script_refuse(fault, 0, "the name must end in .json, .yaml or .yml");
    if (!decode(text, fault) || !fill_tokens(text, tokens, pasted, fault))
        return NULL;
    if (text->size == 0)
        return script_refuse(fault, 0, "the file is empty");
    if (strncmp(buf_text(text), "```", 3) == 0)
        return script_refuse(fault, 1,
                             "this is Markdown's fence; take it out, and the last one too");
    return is_json ? parse_json(buf_span(text), fault) : parse_yaml(buf_span(text), pasted, fault);
}
