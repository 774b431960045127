/* faults.c: choose victims, and note the harm before doing it. */
#include "faults.h"

#include <ev.h>
#include <signal.h>
#include <unistd.h>

#include "base/fd.h"
#include "checker.h"
#include "descendants.h"
#include "run.h"
#include "stats.h"

enum {
    VICTIM_TRIES = 16
};

static ev_io router_end;
static uint32_t workers_before; /* that the last router to die took with it */

int faults_any_signal(uint32_t kills_for_each_stop)
{
    return rng_below(&run.event_rng, kills_for_each_stop + 1) == 0 ? SIGSTOP : SIGKILL;
}

static bool inject(int pidfd, int signal_number, const char *killed, const char *stopped)
{
    const bool sent = descendants_signal(pidfd, signal_number);

    if (sent)
        stats_add_marked_fault(signal_number == SIGKILL ? killed : stopped);
    return sent;
}

/* Only one that has served: the death of a newborn would count toward a crash loop. */
bool faults_signal_worker(int signal_number)
{
    const uint32_t count = run.witness->worker_count;

    for (int i = 0; i < VICTIM_TRIES && count > 0; i++) {
        const uint32_t back = rng_below(&run.event_rng, MIN(count, 2 * run.options.workers));
        struct witness_worker *worker = witness_worker(run.witness, count - back);
        int pidfd = worker->served && worker->harm == 0 ? descendants_open(worker->pid) : -1;

        if (pidfd >= 0 && proc_has_role(worker->pid, "worker")) {
            worker->harm |= HARM_SIGNAL;
            checker_note_signal();

            const bool sent = inject(pidfd, signal_number, "KILL worker", "STOP worker");
            fd_close(&pidfd);
            return sent;
        }
        fd_close(&pidfd);
    }
    return false;
}

bool faults_signal_template(int signal_number)
{
    int pidfd = descendants_open(descendants_find("template default"));
    const bool sent = inject(pidfd, signal_number, "KILL template", "STOP template");

    fd_close(&pidfd);
    return sent;
}

static void on_router_end(struct ev_loop *loop, ev_io *watcher, int events UNUSED)
{
    ev_io_stop(loop, watcher);
    close(watcher->fd);
    run_read_clock();
    run.outage_ns = run.now_ns;

    /* Its workers go with it, and need not close. */
    for (const uint32_t last = run.witness->worker_count; workers_before < last;)
        witness_worker(run.witness, ++workers_before)->harm |= HARM_CLOSE;
}

bool faults_signal_router(int signal_number)
{
    int pidfd = run.outage_ns == NEVER ? -1 : descendants_open(descendants_find("router"));

    if (!inject(pidfd, signal_number, "KILL router", "STOP router")) {
        fd_close(&pidfd);
        return false;
    }
    run.outage_ns = NEVER;
    ev_io_init(&router_end, on_router_end, pidfd, EV_READ);
    ev_io_start(run.loop, &router_end);
    return true;
}
