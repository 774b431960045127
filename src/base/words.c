/* words.c: split a command into words. wordexp(3) would expand them too. */
#include "base/words.h"

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\n' || c == '\r';
}

/* Whether a backslash before `next` only protects it, inside `quote` or outside any. */
static bool escapes(char quote, char next)
{
    return quote == '\0' || (quote == '"' && strchr("\"\\$`", next) != NULL);
}

/* Adds the word at `*at` without its quoting. False if a quote is left open. */
static bool take_word(const char **at, const char *end, struct buf *words)
{
    const char *p = *at;
    char quote = '\0';

    for (; p < end && (quote != '\0' || !is_blank(*p)); p++) {
        if (*p == quote)
            quote = '\0';
        else if (quote == '\0' && (*p == '\'' || *p == '"'))
            quote = *p;
        else if (*p == '\\' && p + 1 < end && escapes(quote, p[1]))
            buf_append(words, ++p, 1);
        else
            buf_append(words, p, 1);
    }
    buf_append(words, "", 1);
    *at = p;
    return quote == '\0';
}

const char *words_split(struct buf *words, struct span command)
{
    const char *at = command.data, *end = at + command.size;

    if (span_find(command, 0, '\0') < command.size)
        return "it contains a NUL";
    while (at < end) {
        if (is_blank(*at))
            at++;
        else if (!take_word(&at, end, words))
            return "a quote is not closed";
    }
    if (words->failed)
        return "there is no memory for it";
    return words->size == 0 ? "it is empty" : NULL;
}
