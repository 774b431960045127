/* report.h: show the figures to a person. Both forms say the same things in the same words. */
#ifndef MW_STRESS_REPORT_H
#define MW_STRESS_REPORT_H

#include <jansson.h>
#include <stdio.h>

#include "base/buf.h"

struct report_row {
    const char *label;
    void (*write)(struct buf *out, json_t *root); /* writes nothing if the row does not apply */
};

/* It ends at a row with no label. */
extern const struct report_row report_rows[];

void report_headline(struct buf *out, json_t *root);
void report_violation(struct buf *out, json_t *violation);

void report_text(FILE *file, json_t *root);
void report_html(FILE *file, json_t *root);

static inline double report_number(json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline const char *report_string(json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

#endif
