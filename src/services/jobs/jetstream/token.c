/* token.c: see token.h. Runs in the bridge. */
#include "services/jobs/jetstream/token.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

struct token token_create(void)
{
    unsigned long long random[2];
    struct token token;

    /* So few bytes always come whole. */
    if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
        abort();
    (void)snprintf(token.text, sizeof(token.text), "%016llx%016llx", random[0], random[1]);
    return token;
}
