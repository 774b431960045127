/* words.h: a command's list of words. */
#ifndef MW_EXEC_WORDS_H
#define MW_EXEC_WORDS_H

#include <stdbool.h>
#include <stddef.h>

/* A zeroed one is empty. `list` ends with NULL, as execv wants. */
struct words {
    char **list;
    size_t count, capacity;
};

/* False if memory ran out. */
bool words_add(struct words *words, const char *text, size_t size);

/* Splits at white space, honouring quotes and backslashes as a shell does, and expanding nothing.
 * Returns NULL, or what is wrong with the command. */
const char *words_split(struct words *words, const char *command, size_t size);

void words_release(struct words *words);

#endif
