/* catalog.h: the methods that this server offers over NATS. */
#ifndef MW_SERVICES_NATS_CATALOG_H
#define MW_SERVICES_NATS_CATALOG_H

#include <mwpool/worker.h>

#include "services/common/catalog.h"

/* Appends the entries of a result of pool.methods that a NATS caller may call. */
void catalog_encode_allowed(msgpack_sbuffer *out, msgpack_object methods);

#endif
