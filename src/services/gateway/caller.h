/* caller.h: who sends a request. What it may call is for the router to say. */
#ifndef MW_SERVICES_GATEWAY_CALLER_H
#define MW_SERVICES_GATEWAY_CALLER_H

#include "services/gateway/http.h"
#include "services/gateway/settings.h"

/* A token's digest, or else an address. */
struct caller {
    char name[SHA256_DIGEST_LENGTH];
    size_t size; /* 0 until it is known */
};

/* Returns NULL, or the sign that the request comes from a web page. */
const char *caller_check_origin(const struct head *head);

void caller_name_address(struct caller *caller, const struct address *address);

/* False if it needs a token, and has none of the listener's. */
bool caller_identify(struct caller *caller, const struct http *http);

/* Whether the settings of now would still let it in. */
bool caller_is_welcome(const struct caller *caller);

#endif
