/* query.h: one HTTP call, from its first request through its redirects to the answer. */
#ifndef MW_HTTP_CLIENT_QUERY_H
#define MW_HTTP_CLIENT_QUERY_H

#include <mwpool/worker.h>

#include "engine.h"

/* Checked arguments. What they point to lasts until the request is answered. */
struct query_spec {
    const char *url;
    const char *method;
    const char *username, *password; /* both or neither */
    msgpack_object_map headers;
    msgpack_object_bin body; /* `ptr` is NULL for none */
    size_t body_bytes_max;
    double timeout_s;
};

/* Answers the request, now or from the loop. */
void query_start(struct mw_request *request, const struct query_spec *spec);

/* The engine's callback. */
void query_on_transfer(CURL *easy, CURLcode result);

#endif
