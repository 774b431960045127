/* catalog.c: apply `allow` to pool.methods. Runs in the bridge. */
#include "services/nats/catalog.h"

#include <stdlib.h>

#include "services/common/util.h"
#include "services/common/values.h"
#include "services/nats/settings.h"

void catalog_encode_allowed(msgpack_sbuffer *out, msgpack_object methods)
{
    const msgpack_object_array entries = items_of(methods);
    msgpack_object *allowed = zeroed(entries.size * sizeof(*allowed));
    size_t count = 0;

    for (uint32_t i = 0; i < entries.size; i++) {
        char *name = text_of(mw_member(entries.ptr[i], "name"));

        if (name != NULL && settings_denial(name) == NULL)
            allowed[count++] = entries.ptr[i];
        free(name);
    }
    encode(out, mw_array(allowed, count));
    free(allowed);
}
