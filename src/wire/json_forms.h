/* json_forms.h: the `$` objects by which JSON spells what only MessagePack has a type for. */
#ifndef MW_WIRE_JSON_FORMS_H
#define MW_WIRE_JSON_FORMS_H

#include "base/buf.h"

struct json_form {
    const char *key;
    bool (*pack)(struct buf *out, struct span value); /* from the member's encoded value */
    const char *rule;                                 /* to say if that fails */
};

/* NULL if an object with only this key is an ordinary one. */
const struct json_form *json_form_named(struct span key);

#endif
