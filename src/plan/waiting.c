/* waiting.c: turn the loop until something is done or a signal comes. Runs in `mwpool run`. A
 * handler takes the signals, so that loading and a blocked write to the terminal notice them too.
 */
#include "plan/waiting.h"

#include <signal.h>

#include "base/util.h"

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

static struct ev_loop *loop;
static ev_async wake;
static volatile sig_atomic_t caught;

static void on_signal(int number)
{
    if (caught == 0)
        caught = number;
    ev_async_send(loop, &wake);
}

/* To have woken the loop is enough. */
static void on_wake(struct ev_loop *woken UNUSED, ev_async *async UNUSED, int events UNUSED)
{
}

static void on_deadline(struct ev_loop *woken UNUSED, ev_timer *timer UNUSED, int events UNUSED)
{
}

/* Under nohup, a hang-up stays ignored. */
static void set_handlers(void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler};
    struct sigaction before;
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        if (stop_signals[i] == SIGHUP && sigaction(SIGHUP, NULL, &before) == 0 &&
            before.sa_handler == SIG_IGN)
            continue;
        sigaction(stop_signals[i], &action, NULL);
        sigaddset(&set, stop_signals[i]);
    }
    sigprocmask(SIG_UNBLOCK, &set, NULL);
}

struct ev_loop *waiting_open(void)
{
    /* The default loop, because it alone can watch children. */
    loop = ev_default_loop(EVFLAG_NOENV);
    if (loop == NULL)
        return NULL;
    ev_async_init(&wake, on_wake);
    ev_async_start(loop, &wake);
    signal(SIGPIPE, SIG_IGN);
    set_handlers(on_signal);
    return loop;
}

void waiting_close(void)
{
    set_handlers(SIG_DFL);
    ev_async_stop(loop, &wake);
    ev_loop_destroy(loop);
    loop = NULL;
}

int waiting_signal(void)
{
    return caught;
}

static bool wait_for(const bool *done, int64_t deadline_ns, bool heeds_signals)
{
    ev_timer timer;

    ev_now_update(loop);
    ev_timer_init(&timer, on_deadline, clock_seconds(deadline_ns - clock_now_ns()), 0);
    if (deadline_ns != NEVER)
        ev_timer_start(loop, &timer);
    while (!*done && !(heeds_signals && caught != 0) &&
           (deadline_ns == NEVER || ev_is_active(&timer)))
        ev_run(loop, EVRUN_ONCE);
    ev_timer_stop(loop, &timer);
    return *done;
}

bool waiting_until(const bool *done, int64_t deadline_ns)
{
    return wait_for(done, deadline_ns, true);
}

bool waiting_despite_signals(const bool *done, int64_t deadline_ns)
{
    return wait_for(done, deadline_ns, false);
}
