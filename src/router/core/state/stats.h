/* stats.h: one method's counts, histograms, recent rate and recent latency. */
#ifndef MW_ROUTER_CORE_STATE_STATS_H
#define MW_ROUTER_CORE_STATE_STATS_H

#include <mwpool/error.h>
#include <stddef.h>
#include <stdint.h>

enum {
    CODE_COUNT = MW_DISCONNECTED + 1,
    LATENCY_STEPS = 8, /* in each doubling, so a percentile is within an eighth of the truth */
    LATENCY_BUCKETS = 40 * LATENCY_STEPS,
    RATE_SECONDS = 5,
    HISTOGRAM_BOUNDS = 16,
    BATCH_BUCKETS = 15,
};

/* Each bucket's greatest span, in rising order. */
extern const int64_t histogram_bounds_ns[HISTOGRAM_BOUNDS];

/* Since the router started. */
struct histogram {
    double sum_ns; /* an integer would overflow within a month of a long queue */
    uint64_t buckets[HISTOGRAM_BOUNDS + 1];
};

struct latency_window {
    int64_t number;
    int64_t max_ns;
    uint32_t buckets[LATENCY_BUCKETS];
};

struct second_count {
    int64_t second;
    uint64_t count;
};

struct stats {
    uint64_t by_code[CODE_COUNT];
    struct histogram took;
    struct histogram waited;         /* from arrival to the first start */
    uint64_t batches[BATCH_BUCKETS]; /* of up to 1, 2, 4 members, and so on */
    uint64_t batch_members;
    struct second_count seconds[RATE_SECONDS];
    struct latency_window windows[2];
};

void histogram_record(struct histogram *histogram, int64_t span_ns);

void stats_record(struct stats *stats, enum mw_code code, int64_t took_ns, int64_t now_ns);

void stats_record_batch(struct stats *stats, size_t size);

/* Answers a second, over the last few seconds. */
double stats_rate(const struct stats *stats, int64_t now_ns);

/* The time within which `fraction` of the last minute's answers came; 0 if there were none. */
int64_t stats_latency_ns(const struct stats *stats, double fraction, int64_t now_ns);

#endif
