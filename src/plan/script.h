/* script.h: turn the bytes of a JSON or YAML file into a value, filling in its tokens first. */
#ifndef MW_PLAN_SCRIPT_H
#define MW_PLAN_SCRIPT_H

#include <jansson.h>

#include "base/buf.h"

#define SCRIPT_BYTES_MAX (16 * MIB)

enum {
    SCRIPT_DEPTH_MAX = 256,
    SCRIPT_VALUES_MAX = 2000000, /* in YAML, with each alias counted as what it stands for */
};

struct script_fault {
    size_t line; /* or 0 */
    char cause[320];
    size_t repeated_key_line; /* of the first one in JSON, where that is no fault; or 0 */
};

/* The format follows from the extension of `name`, a path or a URL. Uses `text` as its workspace.
 * Adds the tokens that it uses to the map `pasted`. NULL fills in `fault`. */
json_t *script_parse(const char *name, struct buf *text, const json_t *tokens, json_t *pasted,
                     struct script_fault *fault);

/* The rest is for the parsers. */

/* Returns NULL. */
json_t *script_refuse(struct script_fault *fault, size_t line, const char *format, ...)
    PRINTF_LIKE(3, 4);

json_t *script_parse_yaml(struct span text, struct script_fault *fault);

/* What a plain scalar means in YAML 1.1. NULL for a number that JSON cannot hold. */
json_t *script_resolve_scalar(const char *text);

#endif
