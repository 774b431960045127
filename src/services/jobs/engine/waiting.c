/* waiting.c: report the jobs that wait, a few times a second at most. Runs in the store and in the
 * bridge. */
#include "services/jobs/engine/waiting.h"

#include <ev.h>
#include <mwpool/service.h>

#include "base/clock.h"

/* A count costs more with each method, so a longer report is made less often. */
#define GAP_MIN_NS (250 * MILLISECOND)
#define GAP_PER_BYTE_NS (MILLISECOND / 2)
#define GAP_MAX_NS (5 * SECOND)

static struct {
    bool (*count)(struct buf *out);
    struct buf last;
    int64_t counted_ns;
    ev_timer gap;
} waiting;

/* Returns whether the numbers have changed. */
static bool recount(void)
{
    struct buf counts = {0};

    waiting.counted_ns = clock_now_ns();
    if (!waiting.count(&counts) || counts.failed ||
        span_equal(buf_span(&counts), buf_span(&waiting.last))) {
        buf_release(&counts);
        return false;
    }
    buf_release(&waiting.last);
    waiting.last = counts;
    return true;
}

static void report(void)
{
    mw_service_report_jobs((msgpack_object_bin){(uint32_t)waiting.last.size, waiting.last.data});
}

static void on_asked(void)
{
    (void)recount();
    report();
}

static void on_gap(struct ev_loop *loop UNUSED, ev_timer *timer UNUSED, int events UNUSED)
{
    if (recount())
        report();
}

void waiting_open(bool (*count)(struct buf *out))
{
    waiting.count = count;
    ev_init(&waiting.gap, on_gap);
    mw_service_on_jobs_asked(on_asked);
    report(); /* what an earlier worker has said no longer stands */
}

void waiting_changed(void)
{
    if (ev_is_active(&waiting.gap))
        return;

    const int64_t gap_ns =
        MIN(GAP_MIN_NS + (int64_t)waiting.last.size * GAP_PER_BYTE_NS, GAP_MAX_NS);
    ev_timer_set(&waiting.gap, clock_seconds(MAX(waiting.counted_ns + gap_ns - clock_now_ns(), 0)),
                 0);
    ev_timer_start(mw_loop(), &waiting.gap);
}
