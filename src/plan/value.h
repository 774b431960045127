/* value.h: read and spell a plan's values, which are jansson's, as Python does. */
#ifndef MW_PLAN_VALUE_H
#define MW_PLAN_VALUE_H

#include <jansson.h>

#include "base/buf.h"

enum truth {
    TRUTH_UNKNOWN,
    TRUTH_EMPTY,
    TRUTH_FALSE, /* false, f, no, n, off, none, null, and any spelling of zero */
    TRUTH_TRUE,  /* true, t, yes, y, on and 1 */
};

/* In any letter case, and whatever blanks are around it. mwpool_kingpin has the same rule. */
enum truth value_truth_of_word(const char *word);

/* Of a boolean or a word. */
enum truth value_truth(const json_t *value);

/* In any letter case. The list ends with NULL. */
bool value_is_one_of(const char *word, const char *const *words);

/* A number, or a string that spells a finite one. */
bool value_number(const json_t *value, double *number);

/* "a string", "a list" and so on, for messages. */
extern const char *const value_type_names[]; /* by json_type */

/* Appends what Python's str() gives. */
void value_print(struct buf *out, const json_t *value);

/* Appends the value as MessagePack. */
void value_pack(struct buf *out, const json_t *value);

/* A member that is a string, or else NULL. */
const char *value_text(const json_t *map, const char *key);

#endif
