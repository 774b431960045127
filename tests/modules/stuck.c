/* stuck.c: a module whose handlers get stuck, or crash, in places that a stack should name. */
#include <errno.h>
#include <mwpool/worker.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

enum {
    CREW_SIZE = 3,
};

static volatile bool forever = true;

static inline __attribute__((always_inline)) void wait_inlined(void)
{
    while (forever)
        pause(); /* the line that waits */
}

static NOINLINE void wait_in_static(struct mw_request *request)
{
    wait_inlined();
    mw_return(request, mw_nil());
}

static NOINLINE void *crew_waits(void *unused)
{
    pthread_setname_np(pthread_self(), "crew\033[2J");
    while (forever)
        pause();
    return unused;
}

static NOINLINE void join_crew(struct mw_request *request)
{
    pthread_t crew[CREW_SIZE];

    for (int i = 0; i < CREW_SIZE; i++) {
        if (pthread_create(&crew[i], NULL, crew_waits, NULL) != 0)
            abort();
    }
    pthread_join(crew[0], NULL);
    mw_return(request, mw_nil());
}

static NOINLINE void *crash_here(void *nowhere)
{
    *(volatile int *)nowhere = 1;
    return NULL;
}

static void crash_in_thread(struct mw_request *request)
{
    pthread_t thread;

    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    if (pthread_create(&thread, NULL, crash_here, (void *)(uintptr_t)64) == 0)
        pthread_join(thread, NULL);
    mw_return(request, mw_nil());
}

static NOINLINE int recurse(int depth)
{
    volatile int kept = depth;

    return forever ? recurse(depth + 1) + kept : 0;
}

static void overflow(struct mw_request *request)
{
    mw_return(request, mw_int(recurse(0)));
}

static NOINLINE void give_up(struct mw_request *request)
{
    if (forever)
        abort();
    mw_return(request, mw_nil());
}

/* Sleeps until there is a file at `path`, and returns how many of its sleeps were cut short. */
static NOINLINE void nap_until(struct mw_request *request)
{
    const char *path;
    int interruptions = 0;

    if (!MW_ARGS(request, MW_ARG(path)))
        return;
    while (access(path, F_OK) != 0) {
        if (nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL) != 0 && errno == EINTR)
            interruptions++;
    }
    mw_return(request, mw_int(interruptions));
}

MW_MODULE(.methods = MW_METHODS({.name = "stuck.wait", .handler = wait_in_static},
                                {.name = "stuck.join", .handler = join_crew},
                                {.name = "stuck.crash_in_thread", .handler = crash_in_thread},
                                {.name = "stuck.overflow", .handler = overflow},
                                {.name = "stuck.abort", .handler = give_up},
                                {.name = "stuck.nap", .handler = nap_until}));
