/* sampler.c: sample the server's processes, and look for growth. */
#include "sampler.h"

#include <inttypes.h>
#include <pthread.h>

#include "base/text.h"
#include "descendants.h"
#include "run.h"
#include "server.h"
#include "stats.h"
#include "violations.h"

#ifdef __SANITIZE_ADDRESS__
#define MEMORY_ALLOWANCE (1024 * MIB) /* it keeps freed memory, and looks for leaks itself */
#else
#define MEMORY_ALLOWANCE (16 * MIB)
#endif

enum {
    SAMPLES_MAX = 256,
    SAMPLES_NEEDED = 6,
    DESCRIPTOR_ALLOWANCE = 32,
};

enum gauge {
    GAUGE_SUPERVISOR, /* private bytes */
    GAUGE_ROUTER,
    GAUGE_WORKERS, /* and every other process */
    GAUGE_DESCRIPTORS,
    GAUGE_PROCESSES,
    GAUGE_COUNT,
};

struct sample {
    int64_t taken_ns;
    pid_t supervisor, router;
    int64_t gauges[GAUGE_COUNT];
};

static struct sample samples[SAMPLES_MAX];
static size_t sample_count;
static int64_t gap_ns = 200 * MILLISECOND, due_ns;

/* While it runs, the thread owns the sample after the last. */
static pthread_t thread;
static bool is_sampling;

static void *take_sample(void *argument)
{
    struct sample *sample = argument;
    struct proc_table descendants;

    descendants_read(&descendants);
    sample->gauges[GAUGE_PROCESSES] = (int64_t)descendants.count;
    for (size_t i = 0; i < descendants.count; i++) {
        const pid_t pid = descendants.rows[i].pid;
        const int64_t bytes = proc_private_bytes(pid);
        enum gauge gauge = pid == sample->supervisor ? GAUGE_SUPERVISOR : GAUGE_WORKERS;

        if (proc_has_role(pid, "router")) {
            gauge = GAUGE_ROUTER;
            sample->router = pid;
        }
        sample->gauges[gauge] += MAX(bytes, 0);

        const int64_t descriptors = gauge != GAUGE_WORKERS ? proc_descriptors(pid) : 0;
        sample->gauges[GAUGE_DESCRIPTORS] += MAX(descriptors, 0);
    }
    proc_table_release(&descendants);
    return NULL;
}

static void keep_sample(void)
{
    is_sampling = false;
    sample_count++;
    /* A slow sample is taken less often, to leave the CPUs to the pool. */
    due_ns = run.now_ns +
             CLAMP(4 * (run.now_ns - samples[sample_count - 1].taken_ns), gap_ns, 4 * gap_ns);
}

void sampler_finish(void)
{
    if (is_sampling && pthread_join(thread, NULL) == 0)
        keep_sample();
}

void sampler_tick(void)
{
    if (is_sampling && pthread_tryjoin_np(thread, NULL) == 0)
        keep_sample();
    if (is_sampling || !run.sending || run.stop_ns != NEVER || run.now_ns < due_ns)
        return;
    if (sample_count == SAMPLES_MAX) {
        sample_count /= 2;
        gap_ns *= 2;
        for (size_t i = 0; i < sample_count; i++)
            samples[i] = samples[2 * i];
    }
    samples[sample_count] = (struct sample){run.now_ns, server_pid()};
    is_sampling = pthread_create(&thread, NULL, take_sample, &samples[sample_count]) == 0;
}

/* How far the floor of the last third is above the peak of the first: bursts do not count. */
static int64_t growth(const struct sample *first, size_t count, enum gauge gauge)
{
    int64_t early_peak = 0, late_floor = INT64_MAX;

    for (size_t i = 0; i < count / 3; i++) {
        early_peak = MAX(early_peak, first[i].gauges[gauge]);
        late_floor = MIN(late_floor, first[count - 1 - i].gauges[gauge]);
    }
    return late_floor - early_peak;
}

void sampler_check_growth(void)
{
    size_t start = sample_count;

    /* The first quarter is for warming up. */
    while (start > sample_count / 4 &&
           samples[start - 1].router == samples[sample_count - 1].router)
        start--;

    const struct sample *first = &samples[start];
    const size_t count = sample_count - start;
    if (count < SAMPLES_NEEDED)
        return;
    stats.growth_checked = true;
    for (enum gauge gauge = GAUGE_SUPERVISOR; gauge <= GAUGE_ROUTER; gauge++) {
        const int64_t bytes = growth(first, count, gauge);

        if (bytes > (int64_t)MEMORY_ALLOWANCE + run.memory_in_play)
            violations_add(VIOLATION_MEMORY, NULL, "the %s grew by %s under a steady load",
                           gauge == GAUGE_ROUTER ? "router" : "supervisor",
                           text_size((uint64_t)bytes).text);
    }

    const int64_t descriptors = growth(first, count, GAUGE_DESCRIPTORS);
    if (descriptors > DESCRIPTOR_ALLOWANCE + 4 * (int64_t)run.options.workers)
        violations_add(VIOLATION_DESCRIPTORS, NULL,
                       "the supervisor and the router gained %" PRId64 " descriptors", descriptors);
}

json_t *sampler_list(void)
{
    static const char *const names[GAUGE_COUNT] = {"supervisor", "router", "workers", "descriptors",
                                                   "processes"};
    json_t *list = json_array();

    for (size_t i = 0; i < sample_count; i++) {
        json_t *item =
            json_pack("{sf}", "seconds", clock_seconds(samples[i].taken_ns - run.started_ns));

        for (int gauge = 0; gauge < GAUGE_COUNT; gauge++)
            json_object_set_new(item, names[gauge], json_integer(samples[i].gauges[gauge]));
        json_array_append_new(list, item);
    }
    return list;
}
