/* module.c: the C handlers of the benchmarks. */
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

static void items(struct mw_request *request)
{
    uint64_t count;

    if (!MW_ARGS(request, MW_ARG(count)))
        return;
    for (uint64_t number = 0; number < count; number++) {
        const struct payload_item item = payload_item(number);

        if (mw_yield(request, mw_bytes(&item, sizeof(item))) != MW_OK)
            break;
    }
    mw_return(request, mw_nil());
}

MW_MODULE(.methods = MW_METHODS({.name = "bench.work", .handler = work},
                                {.name = "bench.items", .handler = items, .streams = true}));
