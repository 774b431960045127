/* havoc.c: choose victims, and note the harm before doing it. */
#include "havoc.h"

#include <signal.h>
#include <unistd.h>

#include "base/fd.h"
#include "family.h"
#include "figures.h"
#include "judge.h"
#include "run.h"
#include "traffic.h"

enum {
    VICTIM_TRIES = 16
};

static ev_io router_end;
static uint32_t workers_before; /* that the last router to die took with it */

static bool strike(int pidfd, int signal_number, const char *killed, const char *stopped)
{
    const bool sent = family_signal(pidfd, signal_number);

    if (sent) {
        figures_add_fault(signal_number == SIGKILL ? killed : stopped);
        figures_add_mark(signal_number == SIGKILL ? killed : stopped);
    }
    return sent;
}

/* Only one that has served: the death of a newborn would count toward a crash loop. */
bool havoc_worker(int signal_number)
{
    const uint32_t count = run.witness->worker_count;

    for (int i = 0; i < VICTIM_TRIES && count > 0; i++) {
        const uint32_t back = dice_roll(&run.event_dice, MIN(count, 2 * run.options.workers));
        struct witness_worker *worker = witness_worker(run.witness, count - back);
        int pidfd = worker->served && worker->harm == 0 ? family_open(worker->pid) : -1;

        if (pidfd >= 0 && family_has_role(worker->pid, "worker")) {
            worker->harm |= HARM_SIGNAL;
            judge_note_signal();

            const bool sent = strike(pidfd, signal_number, "KILL worker", "STOP worker");
            fd_close(&pidfd);
            return sent;
        }
        fd_close(&pidfd);
    }
    return false;
}

bool havoc_template(int signal_number)
{
    int pidfd = family_open(family_find("template default"));
    const bool sent = strike(pidfd, signal_number, "KILL template", "STOP template");

    fd_close(&pidfd);
    return sent;
}

static void on_router_end(struct ev_loop *loop, ev_io *watcher, int events UNUSED)
{
    ev_io_stop(loop, watcher);
    close(watcher->fd);
    run_read_clock();
    run.outage_ns = run.now_ns;
    traffic_lose_zeromq();

    /* Its workers go with it, and need not close. */
    for (const uint32_t last = run.witness->worker_count; workers_before < last;)
        witness_worker(run.witness, ++workers_before)->harm |= HARM_CLOSE;
}

bool havoc_router(int signal_number)
{
    int pidfd = run.outage_ns == NEVER ? -1 : family_open(family_find("router"));

    if (!strike(pidfd, signal_number, "KILL router", "STOP router")) {
        fd_close(&pidfd);
        return false;
    }
    run.outage_ns = NEVER;
    ev_io_init(&router_end, on_router_end, pidfd, EV_READ);
    ev_io_start(run.loop, &router_end);
    return true;
}
