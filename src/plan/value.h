/* value.h: read and spell a plan's values, which are jansson's, as Python does. */
#ifndef MW_PLAN_VALUE_H
#define MW_PLAN_VALUE_H

#include <jansson.h>

#include "base/buf.h"

enum truth {
    TRUTH_UNKNOWN,
    TRUTH_FALSE, /* false, no, f and 0, in any letter case */
    TRUTH_TRUE,  /* true, yes, t and 1 */
};

enum truth value_truth_of_word(const char *word);

/* Of a boolean or a word. */
enum truth value_truth(const json_t *value);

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
