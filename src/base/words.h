/* words.h: split a command into words, each of which ends with a NUL, as argz(3) has them. */
#ifndef MW_BASE_WORDS_H
#define MW_BASE_WORDS_H

#include "base/buf.h"

/* Splits at white space, honouring quotes and backslashes as a shell does, and expanding nothing.
 * Returns NULL, or what is wrong with the command. */
const char *words_split(struct buf *words, struct span command);

#endif
