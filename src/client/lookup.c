/* lookup.c: one name lookup on a thread of its own. Runs in libmwpool. The thread and the caller
 * each hold a reference, and whichever lets go last frees the lookup. */
#include "client/lookup.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/fd.h"

struct lookup {
    atomic_int references;
    atomic_bool finished;
    int fd;
    struct endpoint endpoint;
    struct endpoint_addresses addresses;
    struct endpoint_text why;
};

static void *resolve(void *argument)
{
    struct lookup *lookup = argument;

    if (!endpoint_resolve(&lookup->endpoint, &lookup->addresses, &lookup->why))
        lookup->addresses.count = 0;
    atomic_store(&lookup->finished, true);
    (void)eventfd_write(lookup->fd, 1); /* fails only when the counter is full */
    lookup_release(&lookup);
    return NULL;
}

/* The thread blocks every signal, since those belong to the program. Returns an errno value. */
static int start_thread(struct lookup *lookup)
{
    pthread_t thread;
    sigset_t all;
    sigset_t before;

    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, resolve, lookup);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0)
        (void)pthread_detach(thread);
    return error;
}

struct lookup *lookup_start(const struct endpoint *endpoint)
{
    struct lookup *lookup = calloc(1, sizeof *lookup);

    if (lookup == NULL)
        return NULL;
    atomic_init(&lookup->references, 2);
    lookup->endpoint = *endpoint;
    lookup->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

    int error = lookup->fd < 0 ? errno : start_thread(lookup);
    if (error == 0)
        return lookup;
    fd_close(&lookup->fd);
    free(lookup);
    errno = error;
    return NULL;
}

int lookup_fd(const struct lookup *lookup)
{
    return lookup->fd;
}

bool lookup_result(struct lookup *lookup, struct endpoint_addresses *addresses,
                   struct endpoint_text *why)
{
    if (!atomic_load(&lookup->finished))
        return false;
    *addresses = lookup->addresses;
    *why = lookup->why;
    return true;
}

void lookup_release(struct lookup **lookupp)
{
    struct lookup *lookup = *lookupp;

    *lookupp = NULL;
    if (lookup != NULL && atomic_fetch_sub(&lookup->references, 1) == 1) {
        fd_close(&lookup->fd);
        free(lookup);
    }
}
