/* histogram.h: latencies, to within 1.6%, in fixed memory. A zeroed one is empty. */
#ifndef MW_STRESS_HISTOGRAM_H
#define MW_STRESS_HISTOGRAM_H

#include <stdint.h>

enum {
    HISTOGRAM_STEP_BITS = 6, /* 64 buckets to each doubling */
    HISTOGRAM_BUCKETS = 48 << HISTOGRAM_STEP_BITS,
};

struct histogram {
    uint64_t count;
    int64_t max_ns;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, int64_t span_ns);
void histogram_merge(struct histogram *into, const struct histogram *from);

/* The time within which `fraction` of the values lie; never too low, and 0 if there are none. */
int64_t histogram_percentile_ns(const struct histogram *histogram, double fraction);

#endif
