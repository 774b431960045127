/* histogram.c: count values in buckets that widen with the value. */
#include "histogram.h"

#include <math.h>

#include "base/util.h"

#define STEPS (1 << HISTOGRAM_STEP_BITS)

static int bucket_of(uint64_t value)
{
    const int shift = 63 - __builtin_clzll(value | STEPS) - HISTOGRAM_STEP_BITS;

    return MIN(shift * STEPS + (int)(value >> shift), HISTOGRAM_BUCKETS - 1);
}

static int64_t top_of(int bucket)
{
    const int shift = MAX(bucket / STEPS - 1, 0);

    return ((int64_t)(bucket - shift * STEPS + 1) << shift) - 1;
}

void histogram_add(struct histogram *histogram, int64_t span_ns)
{
    histogram->count++;
    histogram->max_ns = MAX(histogram->max_ns, span_ns);
    histogram->buckets[bucket_of((uint64_t)MAX(span_ns, 0))]++;
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    into->count += from->count;
    into->max_ns = MAX(into->max_ns, from->max_ns);
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        into->buckets[i] += from->buckets[i];
}

int64_t histogram_percentile_ns(const struct histogram *histogram, double fraction)
{
    const uint64_t rank = (uint64_t)ceil(fraction * (double)histogram->count);
    uint64_t seen = 0;

    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->buckets[i];
        if (seen >= MAX(rank, 1))
            return MIN(top_of(i), histogram->max_ns);
    }
    return 0;
}
