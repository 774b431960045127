/* forger.c: a site whose reply is whatever piece the request's body encodes, unchecked, for
 * tests/services/gateway/test_site_forged_replies.py. */
#include <mwpool/worker.h>

static void forge(struct mw_request *request)
{
    msgpack_object_bin head, body;

    if (MW_ARGS(request, MW_ARG(head), MW_ARG(body)))
        mw_return(request, mw_encoded(body.ptr, body.size));
}

MW_MODULE(.methods = MW_METHODS({"web.http", forge, .site_ = true}));
