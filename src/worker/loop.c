/* loop.c: turn a worker's loop. libev sleeps and runs users' watchers; handlers and the runtime's
 * callbacks run between its iterations, so that a language host can choose where they do. */
#include "worker/loop.h"

#include <errno.h>
#include <ev.h>
#include <sys/eventfd.h>

#include "channel/evidence.h"
#include "worker/calls.h"
#include "worker/door_records.h"
#include "worker/modules.h"
#include "worker/offers.h"
#include "worker/outbox.h"
#include "worker/request.h"
#include "worker/site.h"
#include "worker/upkeep.h"
#include "worker/value.h"

#define DELIVERY_BATCH_NS MILLISECOND

static ev_io bell, nudge;
static ev_prepare before_poll;
static ev_idle stay_awake;
static ev_timer host_alarm;
static bool turning, polling;
static atomic_bool notes_wanted;
static struct buf notes;

static void on_bell(struct ev_loop *loop, ev_io *watcher, int events UNUSED)
{
    runtime_leave_if_stray();
    runtime_lock();
    inbox_hear_bell();
    if (runtime.router_gone)
        ev_io_stop(loop, watcher);
    runtime_unlock();
}

static void on_nudge(struct ev_loop *loop UNUSED, ev_io *watcher UNUSED, int events UNUSED)
{
    runtime_leave_if_stray();
    runtime_clear_nudge();
}

/* These two only end the sleep. */
static void on_stay_awake(struct ev_loop *loop UNUSED, ev_idle *watcher UNUSED, int events UNUSED)
{
}

static void on_host_alarm(struct ev_loop *loop UNUSED, ev_timer *watcher UNUSED, int events UNUSED)
{
}

static bool may_sleep(void)
{
    outbox_flush();
    channel_wake(runtime.channel); /* for a door's calls */

    unsigned rings = 1U << RING_CONTROL | (offers_are_welcome() ? 1U << RING_REQUESTS : 0);
    if (!inbox_is_empty() || notes_wanted)
        return false;
    return runtime.router_gone || channel_sleep(runtime.channel, rings);
}

/* The last watcher to run before the poll. */
static void on_before_poll(struct ev_loop *loop, ev_prepare *watcher UNUSED, int events UNUSED)
{
    runtime_leave_if_stray();
    runtime_lock();
    if (!may_sleep())
        ev_idle_start(loop, &stay_awake);
    runtime_unlock();
}

/* A handler that runs the loop itself still holds the worker, and the page must go on saying so. */
static bool is_our_poll(struct ev_loop *loop)
{
    return polling && ev_depth(loop) == 1;
}

static void enter_poll(struct ev_loop *loop)
{
    if (is_our_poll(loop)) {
        runtime_lock();
        /* While closing, the stamp is the start of the step. */
        if (runtime.stage == STAGE_SERVING)
            request_rest();
        runtime_unlock();
    }
    runtime_release();
}

static void leave_poll(struct ev_loop *loop)
{
    int error = errno; /* libev has yet to look at it */

    if (is_our_poll(loop)) {
        runtime_lock();
        channel_rise(runtime.channel);
        if (runtime.stage == STAGE_SERVING)
            request_hold(NULL, clock_now_ns());
        runtime_unlock();
    }
    runtime_acquire();
    errno = error;
}

static void want_notes(void *context UNUSED)
{
    notes_wanted = true;
    runtime_nudge();
}

void mw_host_note(const char *text, size_t size)
{
    buf_append(&notes, text, MIN(size, EVIDENCE_NOTES_BYTES - notes.size));
}

static void give_notes(void)
{
    notes_wanted = false;
    runtime.host.notes();
    evidence_answer_notes(buf_span(&notes));
    buf_release(&notes);
}

static void start_watchers(struct ev_loop *loop)
{
    ev_io_init(&bell, on_bell, channel_bell_fd(runtime.channel), EV_READ);
    ev_io_start(loop, &bell);
    ev_io_init(&nudge, on_nudge, runtime.nudge_fd, EV_READ);
    ev_io_start(loop, &nudge);
    ev_prepare_init(&before_poll, on_before_poll);
    ev_set_priority(&before_poll, EV_MINPRI);
    ev_prepare_start(loop, &before_poll);
    ev_idle_init(&stay_awake, on_stay_awake);
    ev_timer_init(&host_alarm, on_host_alarm, 0, 0);
}

bool loop_create(void)
{
    runtime.nudge_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (runtime.nudge_fd >= 0)
        runtime.loop = ev_loop_new(EVFLAG_NOENV | EVBACKEND_EPOLL);
    if (runtime.loop == NULL) {
        mw_boot_error("cannot make the worker's loop: %s", strerror(errno));
        return false;
    }
    ev_set_loop_release_cb(runtime.loop, enter_poll, leave_poll);
    start_watchers(runtime.loop);
    link_attach(runtime.link, runtime.loop);
    if (runtime.host.notes != NULL)
        evidence_on_notes_wanted(want_notes, NULL);
    return true;
}

struct ev_loop *mw_loop(void)
{
    if (!runtime_admits(__func__, MAIN_THREAD) || runtime.loop == NULL)
        return NULL;
    ev_now_update(runtime.loop); /* so that a timer started next counts from now */
    return runtime.loop;
}

static void poll_once(int64_t timeout_ns)
{
    struct ev_loop *loop = runtime.loop;

    if (timeout_ns > 0) {
        ev_now_update(loop);
        ev_timer_set(&host_alarm, clock_seconds(timeout_ns), 0);
        ev_timer_start(loop, &host_alarm);
    }
    polling = true;
    ev_run(loop, timeout_ns == 0 ? EVRUN_NOWAIT : EVRUN_ONCE);
    runtime_leave_if_stray();
    polling = false;
    ev_timer_stop(loop, &host_alarm);
    ev_idle_stop(loop, &stay_awake);
}

static void deliver_batch(void)
{
    if (inbox_is_empty())
        return;

    int64_t until_ns = clock_now_ns() + DELIVERY_BATCH_NS;
    while (inbox_deliver_one() && clock_now_ns() < until_ns) {
    }
}

static void work(void)
{
    runtime_lock();
    if (runtime.stage == STAGE_SERVING)
        request_hold(NULL, clock_now_ns());
    if (runtime.retiring || runtime.stage == STAGE_CLOSING)
        site_note_parting();
    outbox_flush();
    inbox_collect();
    deliver_batch();
    offers_run();

    bool active = runtime.active;
    runtime.active = false;
    value_trim();
    runtime_unlock();
    if (active)
        upkeep_note_activity();
}

bool mw_host_turn(int64_t timeout_ns)
{
    runtime_leave_if_stray();
    if (!runtime_admits(__func__, MAY_BLOCK) || runtime.stage == STAGE_CLOSED)
        return false;
    if (turning) {
        refuse(MW_DENIED, "the worker's loop cannot be turned from inside itself");
        return true;
    }
    turning = true;
    poll_once(timeout_ns);
    if (notes_wanted)
        give_notes();
    work();
    if (runtime.retiring || runtime.stage == STAGE_CLOSING)
        modules_tell_draining();
    turning = false;
    return runtime.stage != STAGE_CLOSING;
}

void loop_finish(void)
{
    runtime.stage = STAGE_CLOSED;
    runtime_lock();
    inbox_collect();
    request_cancel_all();
    calls_fail_all(MW_CANCELLED, "the worker is closing");
    door_lose_all(MW_CANCELLED, "the worker is closing");
    while (inbox_deliver_one()) {
    }
    runtime_unlock();
}

void loop_destroy(void)
{
    if (runtime.loop == NULL)
        return;
    evidence_on_notes_wanted(NULL, NULL);
    link_attach(runtime.link, NULL);
    ev_loop_destroy(runtime.loop);
    runtime.loop = NULL;
}
