/* upkeep.c: measure a worker's memory, and ask for it to be recycled. Runs in a worker, on one
 * timer. */
#include "worker/upkeep.h"

#include <ev.h>
#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "base/allocator.h"
#include "base/proc.h"
#include "base/text.h"
#include "channel/child.h"
#include "worker/orphans.h"
#include "worker/pool_settings.h"
#include "worker/runtime.h"

#define SOON_NS (100 * MILLISECOND)
#define PERIOD_NS SECOND

enum {
    /* Measuring walks the page tables. These are how many times its cost must pass before the
     * next: for the figures, and for a check against max_memory. The cost is CPU time, or being
     * preempted once would put the next measurement off by many seconds. */
    FIGURES_SPACING = 200,
    LIMIT_SPACING = 20,
};

static ev_timer timer;
static uint64_t request_limit;
static uint64_t exempt_bytes;
static bool recycling;
static bool has_state; /* and the supervisor knows */
static bool watches_state;
static bool stirred;       /* there has been activity since the timer last fired */
static int64_t resting_ns; /* once idle: the timer's present interval; else 0 */
static int64_t next_check_ns;

/* A warm program's memory counts as its worker's. */
static int64_t of_program(proc_measure *measure)
{
    return mw_setting("stdio").type == MSGPACK_OBJECT_MAP ? proc_sum_descendants(getpid(), measure)
                                                          : 0;
}

static uint64_t measure_private(void)
{
    int64_t bytes = proc_private_bytes(getpid()) + of_program(proc_private_bytes);

    runtime.page->private_bytes = (uint64_t)MAX(bytes, 0);
    return (uint64_t)MAX(bytes, 0);
}

static void publish_figures(void)
{
    struct allocator_figures figures;

    measure_private();
    if (!allocator_measure(&figures))
        return;
    runtime.page->allocated_bytes = figures.allocated_bytes;
    runtime.page->resident_bytes = figures.resident_bytes;
}

void upkeep_report_state(void)
{
    has_state = link_send(runtime.link, &(struct link_message){.type = FROM_WORKER_HAS_STATE});
}

/* Who changed the file is not known. To take it for this worker costs only a wait, at its end. */
static void check_state(void)
{
    char path[PATH_MAX];

    if (!has_state && !pool_settings.preload && runtime.host.find_change != NULL &&
        runtime.host.find_change(path, sizeof(path)))
        upkeep_report_state();
}

void upkeep_watch_state(bool closely)
{
    watches_state = closely;
    if (closely && stirred && runtime.stage == STAGE_SERVING)
        check_state();
}

PRINTF_LIKE(1, 2) static void ask_to_recycle(const char *format, ...)
{
    struct buf why = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&why, format, args);
    va_end(args);
    check_state();
    recycling = link_send(
        runtime.link, &(struct link_message){.type = FROM_WORKER_RECYCLE, .body = buf_span(&why)});
    buf_release(&why);
}

/* From the cheapest test to the dearest. Memory that is merely cached does not count. */
static bool is_over_max_memory(void)
{
    int64_t resident = proc_resident_bytes(getpid()) + of_program(proc_resident_bytes);
    uint64_t limit = pool_settings.max_memory + exempt_bytes;

    if ((resident >= 0 && (uint64_t)resident <= limit) || measure_private() <= limit)
        return false;
    allocator_purge();
    return measure_private() > limit;
}

static void check_memory(bool now)
{
    /* One that has served nothing would only be replaced by another as large. */
    if (recycling || pool_settings.max_memory == 0 ||
        runtime.page->served + runtime.page->lingering == 0)
        return;
    if (!now && clock_now_ns() < next_check_ns)
        return;

    int64_t worked_ns = clock_worked_ns();
    if (is_over_max_memory())
        ask_to_recycle("has %s of private memory, past max_memory (%s)",
                       text_size(runtime.page->private_bytes - exempt_bytes).text,
                       text_size(pool_settings.max_memory).text);
    next_check_ns = clock_now_ns() + (clock_worked_ns() - worked_ns) * LIMIT_SPACING;
}

static void arm(int64_t after_ns)
{
    ev_timer_stop(runtime.loop, &timer);
    ev_now_update(runtime.loop);
    ev_timer_set(&timer, clock_seconds(after_ns), 0);
    ev_timer_start(runtime.loop, &timer);
}

static void give_memory_back(void)
{
    runtime_lock();
    channel_trim(runtime.channel);
    runtime_unlock();
    allocator_purge();
}

static void on_timer(struct ev_loop *loop UNUSED, ev_timer *watcher UNUSED, int events UNUSED)
{
    runtime_leave_if_stray();
    if (runtime.stage != STAGE_SERVING)
        return;

    int64_t worked_ns = clock_worked_ns();
    bool has_children = orphans_reap();
    if (resting_ns == 0) {
        if (!stirred)
            give_memory_back();
        publish_figures();
        if (stirred)
            check_state();
        check_memory(true);
    }
    if (stirred) {
        stirred = false;
        arm(MAX(PERIOD_NS, (clock_worked_ns() - worked_ns) * FIGURES_SPACING));
        return;
    }
    /* Children may yet leave zombies: look again, ever more rarely. */
    resting_ns = resting_ns == 0 ? PERIOD_NS : MIN(resting_ns, NEVER / 4) * 2;
    if (has_children)
        arm(resting_ns);
}

void upkeep_note_activity(void)
{
    uint64_t served = runtime.page->served;

    if (runtime.stage != STAGE_SERVING)
        return;
    stirred = true;
    if (resting_ns != 0) {
        resting_ns = 0;
        arm(SOON_NS);
    }
    if (watches_state)
        check_state();
    if (!recycling && request_limit > 0 && served >= request_limit)
        ask_to_recycle("has served %" PRIu64 " requests, past max_requests", served);
    check_memory(false);
}

void upkeep_start(uint64_t max_requests, uint64_t loaded_bytes)
{
    exempt_bytes = loaded_bytes + (uint64_t)of_program(proc_private_bytes);
    request_limit = max_requests;
    orphans_note_own_children();
    ev_timer_init(&timer, on_timer, 0, 0);
    arm(SOON_NS);
}
