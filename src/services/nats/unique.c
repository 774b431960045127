/* unique.c: see unique.h. Runs in the bridge and in the relay. */
#include "services/nats/unique.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

struct unique unique_create(void)
{
    unsigned long long random[2];
    struct unique unique;

    /* So few bytes always come whole. */
    if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
        abort();
    (void)snprintf(unique.text, sizeof(unique.text), "%016llx%016llx", random[0], random[1]);
    return unique;
}
