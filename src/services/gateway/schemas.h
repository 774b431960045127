/* schemas.h: the named schemas of an OpenAPI document, gathered from its methods. */
#ifndef MW_SERVICES_GATEWAY_SCHEMAS_H
#define MW_SERVICES_GATEWAY_SCHEMAS_H

#include "base/buf.h"

/* A zeroed one is empty. */
struct schemas {
    struct buf text; /* members of a JSON object, each after a comma */
    struct schema_name *by_key, *by_stem;
};

/* Keeps a name for one of the document's own. */
void schemas_reserve(struct schemas *schemas, struct span key);

/* Takes a method's encoded "$defs". A key there is NAME.DIGEST, so those with one key are the same
 * schema. The first with a NAME is published as that, and others as NAME-2 and so on. */
void schemas_add(struct schemas *schemas, struct span definitions);

/* Appends an encoded schema as JSON that refers to the published names; or else `otherwise`. */
void schemas_write(const struct schemas *schemas, struct buf *out, struct span schema,
                   const char *otherwise);

void schemas_release(struct schemas *schemas);

/* Appends an encoded value as JSON. False, with nothing appended, if JSON cannot hold it. */
bool json_append(struct buf *out, struct span value);

#endif
