/* module.c: the handler that does the work which a benchmark's payload asks for. */
#include <mwpool/worker.h>

#include "payload.h"

static void work(struct mw_request *request)
{
    msgpack_object_bin payload;

    if (!MW_ARGS(request, MW_ARG(payload)))
        return;
    if (payload.size >= sizeof(struct payload_head))
        payload_work(payload.ptr);
    mw_return(request, mw_bytes(payload.ptr, payload.size));
}

MW_MODULE(.methods = MW_METHODS({.name = "bench.work", .handler = work}));
