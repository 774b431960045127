/* isolation.c: oversized and stalled callers at every listener, beside ordinary ones. Nothing
 * excuses a failure here: only the hogs may pay. */
#include <stdlib.h>

#include "../hog.h"
#include "../scenario.h"
#include "../setup.h"
#include "../stats.h"
#include "../traffic.h"
#include "../violations.h"
#include "base/alloc.h"
#include "base/text.h"

#define ROUTER_MEMORY (512 * MIB)
#define REST (200 * MILLISECOND) /* before a hog comes back */

enum {
    /* Of each listener. Together those of one door hold more than it may. */
    STALLED_HOGS = 9,
    HOGS_PER_LISTENER = HOG_KIND_COUNT - 1 + STALLED_HOGS,
};

static struct target targets[LISTENER_CONTROL];
static struct hog hogs[COUNT_OF(targets) * HOGS_PER_LISTENER];
static uint32_t first_workers;

static void configure(json_t *server, json_t *pool)
{
    const char *given = getenv("ASAN_OPTIONS");
    char *sanitizer = xasprintf("%s:quarantine_size_mb=4", given != NULL ? given : "");

    /* The freed memory that ASan keeps aside would count against the router. */
    (void)setenv("ASAN_OPTIONS", sanitizer, 1);
    free(sanitizer);
    json_object_set_new(server, "router_memory", json_integer(ROUTER_MEMORY));
    json_object_set_new(server, "max_message", json_integer(HOG_MESSAGE_BYTES));
    json_object_set_new(pool, "queue_bytes", json_integer(4 * HOG_MESSAGE_BYTES));
    json_array_append_new(json_object_get(pool, "modules"), json_string("test"));
    run.send_timeout_ns = run.options.timeout_ns * 2 / 3;
    run.memory_in_play = ROUTER_MEMORY;
}

static void make_hogs(void)
{
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        traffic_aim(&targets[i], &setup.endpoints[i]);
    for (size_t i = 0; i < COUNT_OF(hogs); i++) {
        const size_t place = i / COUNT_OF(targets);

        hogs[i].target = &targets[i % COUNT_OF(targets)];
        hogs[i].kind = place < HOG_KIND_COUNT ? (enum hog_kind)place : HOG_STALLED;
#ifdef __SANITIZE_ADDRESS__
        /* Its allocator cannot be made to give back what libzmq has spent on their frames. */
        if (hogs[i].kind == HOG_SPLINTERED && endpoint_is_zmq(&hogs[i].target->settings.endpoint))
            hogs[i].kind = HOG_OVERSIZED;
#endif
    }
    first_workers = run.witness->worker_count;
}

static void check_hog(struct hog *hog)
{
    const int64_t age_ns = run.now_ns - hog->began_ns - (run.lost_ns - hog->lost_ns);

    if (hog_was_cut_off(hog)) {
        stats_add_fault(hog_name(hog->kind));
    } else if (age_ns > 10 * run.options.timeout_ns) {
        violations_add(VIOLATION_SERVER, NULL, "the %s on %s was not cut off in %s",
                       hog_name(hog->kind), endpoint_format(&hog->target->settings.endpoint).text,
                       text_duration(age_ns).text);
        hog_close(hog);
    }
}

/* Whether any hog is connected. A new router has new workers, so this check is for both. */
static bool check(void)
{
    bool any = false;

    if (run.witness->worker_count > first_workers)
        violations_add(VIOLATION_SERVER, NULL, "a worker or the router was replaced");
    first_workers = run.witness->worker_count;
    for (size_t i = 0; i < COUNT_OF(hogs); i++) {
        if (hogs[i].is_connected && violations_count() > 0)
            hog_close(&hogs[i]);
        if (hogs[i].is_connected)
            check_hog(&hogs[i]);
        any |= hogs[i].is_connected;
    }
    return any;
}

static void tick(void)
{
    if (hogs[0].target == NULL)
        make_hogs();
    (void)check();
    for (size_t i = 0; i < COUNT_OF(hogs); i++)
        if (!hogs[i].is_connected && run.now_ns - hogs[i].ended_ns >= REST)
            hog_connect(&hogs[i]);
}

/* The promise's own bound would let a request wait out the queue, as none has cause to here. */
static void inspect(const struct request *request, const struct witness_worker *worker UNUSED)
{
    const int64_t waited_ns = run.now_ns - request->sent_ns - (run.lost_ns - request->lost_ns);

    if (waited_ns > run.options.timeout_ns)
        violations_add(VIOLATION_LATE, request, "answered after %s, with the pool all but idle",
                       text_duration(waited_ns).text);
}

static bool is_settled(void)
{
    return hogs[0].target == NULL || !check();
}

const struct scenario scenario_isolation = {
    .name = "isolation",
    .summary = "oversized and stalled callers beside ordinary ones",
    .configure = configure,
    .tick = tick,
    .inspect = inspect,
    .is_settled = is_settled,
};
