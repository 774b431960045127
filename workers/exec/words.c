/* words.c: build and split lists of words. */
#include "words.h"

#include <stdlib.h>
#include <string.h>

static const char no_memory[] = "there is no memory for it";

bool words_add(struct words *words, const char *text, size_t size)
{
    if (words->count + 2 > words->capacity) {
        size_t capacity = 2 * words->capacity + 8;
        char **list = reallocarray(words->list, capacity, sizeof(*list));

        if (list == NULL)
            return false;
        words->list = list;
        words->capacity = capacity;
    }

    char *word = strndup(size > 0 ? text : "", size);
    words->list[words->count] = word;
    if (word == NULL)
        return false;
    words->list[++words->count] = NULL;
    return true;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\n' || c == '\r';
}

/* Whether a backslash before `next` only protects it, inside `quote` or outside any. */
static bool escapes(char quote, char next)
{
    return quote == '\0' || (quote == '"' && strchr("\"\\$`", next) != NULL);
}

/* Copies the word at `*at` without its quoting. False if a quote is left open. */
static bool take_word(const char **at, const char *end, char *word, size_t *size)
{
    const char *p = *at;
    char quote = '\0';

    for (*size = 0; p < end && (quote != '\0' || !is_blank(*p)); p++) {
        if (*p == quote)
            quote = '\0';
        else if (quote == '\0' && (*p == '\'' || *p == '"'))
            quote = *p;
        else if (*p == '\\' && p + 1 < end && escapes(quote, p[1]))
            word[(*size)++] = *++p;
        else
            word[(*size)++] = *p;
    }
    *at = p;
    return quote == '\0';
}

const char *words_split(struct words *words, const char *command, size_t size)
{
    const char *end = command + size, *problem = NULL;
    size_t word_size;

    if (size > 0 && memchr(command, '\0', size) != NULL)
        return "it contains a NUL";

    char *word = malloc(size + 1);
    if (word == NULL)
        return no_memory;
    while (problem == NULL && command < end) {
        if (is_blank(*command))
            command++;
        else if (!take_word(&command, end, word, &word_size))
            problem = "a quote is not closed";
        else if (!words_add(words, word, word_size))
            problem = no_memory;
    }
    free(word);
    return problem == NULL && words->count == 0 ? "it is empty" : problem;
}

void words_release(struct words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->list[i]);
    free(words->list);
    *words = (struct words){0};
}
