/* operation.h: one method, as a path of an OpenAPI document. */
#ifndef MW_SERVICES_GATEWAY_OPERATION_H
#define MW_SERVICES_GATEWAY_OPERATION_H

#include "services/gateway/schemas.h"

/* Appends a member of `paths` for an entry of pool.methods, and adds to `schemas`. With `has_id`,
 * the method's name is its operationId. */
void operation_write(struct buf *out, struct schemas *schemas, struct span method, bool has_id);

#endif
