/* title.h: what ps shows for this process. */
#ifndef MW_BASE_TITLE_H
#define MW_BASE_TITLE_H

#include "base/util.h"

/* Claims the memory of the arguments and the environment, moving both elsewhere. Returns the
 * moved arguments. Call it first in main. */
char **title_init(int argc, char **argv);

/* Shows "mwpool: " and the text, as far as there is room. In a program whose main is not ours, such
 * as an interpreter, it takes the memory of the arguments alone, which must have been copied. */
void title_set(const char *format, ...) PRINTF_LIKE(1, 2);

/* The 15 bytes that top and perf show, which are otherwise those of whatever was executed. */
void title_set_short(const char *name);

#endif
