/* fill.h: put values in the places of %TOKENS% and {CONTEXTS}. Pure, and linear in the text. */
#ifndef MW_PLAN_FILL_H
#define MW_PLAN_FILL_H

#include <jansson.h>

#include "base/buf.h"

/* A map of names to values. Where an outer scope has the same name, that one wins. */
struct scope {
    const struct scope *outer;
    const json_t *names;
};

/* Each step includes those before it. */
enum fill_step {
    FILL_NAMES,    /* %NAME%, for each known name */
    FILL_DEFAULTS, /* %NAME|default% */
    FILL_CHECK,    /* fail if a %NAME% is left */
    FILL_ESCAPES,  /* \%NAME\% becomes %NAME% */
};

struct filling {
    char open;
    char close;
    const struct scope *scope; /* or NULL */
    enum fill_step last_step;
    size_t limit;   /* on the size of the text */
    json_t *pasted; /* a map that gets each name and value that is used; or NULL */
};

enum fill_result {
    FILL_DONE,
    FILL_MISSING, /* `missing` is the first such name with its brackets, inside `text` */
    FILL_TOO_LARGE,
};

/* Rewrites `text`. */
enum fill_result fill_text(struct buf *text, const struct filling *filling, struct span *missing);

/* The first name whose value holds this text, or NULL. Messages give that name in place of the
 * text, which may be part of a secret. */
const char *fill_name_holding(const json_t *names, struct span text);

#endif
