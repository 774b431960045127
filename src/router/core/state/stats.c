/* stats.c: count a method's answers in fixed space. */
#include "router/core/state/stats.h"

#include <stdbool.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"

#define WINDOW_NS (30 * SECOND)

enum {
    STEP_BITS = 3, /* LATENCY_STEPS is two to this power */
};

const int64_t histogram_bounds_ns[HISTOGRAM_BOUNDS] = {
    100 * MICROSECOND, 500 * MICROSECOND, MILLISECOND,      5 * MILLISECOND,
    10 * MILLISECOND,  25 * MILLISECOND,  50 * MILLISECOND, 100 * MILLISECOND,
    250 * MILLISECOND, 500 * MILLISECOND, SECOND,           2500 * MILLISECOND,
    5 * SECOND,        10 * SECOND,       30 * SECOND,      120 * SECOND,
};

/* From the short end: the more requests there are to count, the sooner the search ends. */
void histogram_record(struct histogram *histogram, int64_t span_ns)
{
    size_t bucket = 0;

    while (bucket < HISTOGRAM_BOUNDS && span_ns > histogram_bounds_ns[bucket])
        bucket++;
    histogram->buckets[bucket]++;
    histogram->sum_ns += (double)span_ns;
}

/* Like a tiny float of the microseconds: an exponent, then the three bits after the first. */
static size_t bucket_of(int64_t span_ns)
{
    uint64_t us = (uint64_t)MAX(span_ns, 0) / MICROSECOND;

    if (us < LATENCY_STEPS)
        return us;
    int shift = 63 - __builtin_clzll(us) - STEP_BITS;
    return MIN((size_t)shift * LATENCY_STEPS + (us >> shift), (size_t)LATENCY_BUCKETS - 1);
}

static int64_t bucket_end_ns(size_t bucket)
{
    size_t shift = bucket < LATENCY_STEPS ? 0 : bucket / LATENCY_STEPS - 1;

    return (int64_t)((bucket - shift * LATENCY_STEPS + 1) << shift) * MICROSECOND;
}

void stats_record(struct stats *stats, enum mw_code code, int64_t took_ns, int64_t now_ns)
{
    struct second_count *second = &stats->seconds[now_ns / SECOND % RATE_SECONDS];
    struct latency_window *window = &stats->windows[now_ns / WINDOW_NS % 2];

    stats->by_code[code]++;
    histogram_record(&stats->took, took_ns);
    if (second->second != now_ns / SECOND)
        *second = (struct second_count){.second = now_ns / SECOND};
    second->count++;
    if (window->number != now_ns / WINDOW_NS) {
        memset(window, 0, sizeof(*window));
        window->number = now_ns / WINDOW_NS;
    }
    window->buckets[bucket_of(took_ns)]++;
    window->max_ns = MAX(window->max_ns, took_ns);
}

void stats_record_batch(struct stats *stats, size_t size)
{
    size_t bucket = 0;

    while (bucket < BATCH_BUCKETS - 1 && size > (size_t)1 << bucket)
        bucket++;
    stats->batches[bucket]++;
    stats->batch_members += size;
}

double stats_rate(const struct stats *stats, int64_t now_ns)
{
    uint64_t count = 0;

    for (size_t i = 0; i < RATE_SECONDS; i++)
        if (now_ns / SECOND - stats->seconds[i].second < RATE_SECONDS)
            count += stats->seconds[i].count;
    return (double)count / clock_seconds((RATE_SECONDS - 1) * SECOND + now_ns % SECOND);
}

int64_t stats_latency_ns(const struct stats *stats, double fraction, int64_t now_ns)
{
    uint64_t counts[LATENCY_BUCKETS] = {0};
    uint64_t total = 0;
    uint64_t seen = 0;
    int64_t max_ns = 0;

    for (size_t w = 0; w < COUNT_OF(stats->windows); w++) {
        const struct latency_window *window = &stats->windows[w];

        if (now_ns / WINDOW_NS - window->number > 1)
            continue;
        max_ns = MAX(max_ns, window->max_ns);
        for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
            counts[i] += window->buckets[i];
            total += window->buckets[i];
        }
    }
    for (size_t i = 0; i < LATENCY_BUCKETS && total > 0; i++) {
        seen += counts[i];
        if ((double)seen >= fraction * (double)total)
            return MIN(bucket_end_ns(i), max_ns);
    }
    return max_ns;
}
