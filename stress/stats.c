/* stats.c: count answers, in all and over time. */
#include "stats.h"

#include <math.h>

#include "base/text.h"
#include "histogram.h"
#include "sampler.h"
#include "scenario.h"
#include "setup.h"
#include "violations.h"

enum {
    PERIODS_MAX = 128,
    MARKS_MAX = 4096,
    CURVE_STEPS = 10, /* to each further nine */
};

struct period {
    uint64_t answers, errors, faults;
    struct histogram latency; /* of ordinary requests that succeeded */
};

struct mark {
    int64_t at_ns;
    const char *name;
};

struct stats stats;

static struct period periods[PERIODS_MAX];
static size_t period_count;
static int64_t period_ns = 50 * MILLISECOND, last_answer_ns;
static struct mark marks[MARKS_MAX];
static size_t mark_count;
static json_t *fault_counts;
static uint64_t error_counts[MW_DISCONNECTED + 1];
static struct buf first_error;

static void period_merge(struct period *into, const struct period *from)
{
    into->answers += from->answers;
    into->errors += from->errors;
    into->faults += from->faults;
    histogram_merge(&into->latency, &from->latency);
}

/* When the periods run out, each pair becomes one. */
static struct period *current_period(void)
{
    const int64_t age_ns = MAX(run.now_ns - run.started_ns, 0);

    while (age_ns >= period_ns * PERIODS_MAX) {
        for (size_t i = 1; i < PERIODS_MAX; i++) {
            period_merge(&periods[i / 2], &periods[i]);
            memset(&periods[i], 0, sizeof(periods[i]));
        }
        period_ns *= 2;
    }
    period_count = (size_t)(age_ns / period_ns) + 1;
    return &periods[period_count - 1];
}

static const struct witness_hop *first_hop(const struct request *request)
{
    return &witness_slot(run.witness, request->serial)->hops[0];
}

/* NULL if the request was no fault. */
static const char *fault_name(const struct request_spec *spec)
{
    if (spec->method->fault != FAULT_NONE)
        return spec->method->name;
    if (spec->reader == READER_STALLED)
        return "stalled reader";
    if (spec->plan.ending == END_MISCOUNTS)
        return "miscounted batch";
    if (spec->plan.ending == END_CRASHES)
        return spec->method->streams ? "crashed stream" : "crashed batch";
    if (spec->plan.ending == END_HANGS)
        return spec->method->streams ? "wedged stream" : "wedged batch";
    return NULL;
}

void stats_add_run(const struct request *request)
{
    const char *fault = fault_name(&request->spec);

    if (fault != NULL)
        stats_add_fault(fault);
    stats.streams += request->spec.method->streams;
    stats.batch_members += request->spec.method->batches;
    stats.batched += request->spec.method->batches && first_hop(request)->batch_size > 1;
}

void stats_add_answer(const struct request *request, const struct mw_answer *error)
{
    struct period *period = current_period();

    period->answers++;
    last_answer_ns = run.now_ns;
    if (error != NULL) {
        if (stats.failed++ == 0)
            text_escape(&first_error, text_prefix(span_of(mw_answer_message(error)), 500));
        stats.unread_streams +=
            request->spec.reader == READER_STALLED && mw_answer_code(error) == MW_CANCELLED;
        period->errors++;
        error_counts[mw_answer_code(error)]++;
        return;
    }
    stats.succeeded++;
    if (request->spec.method->batches && first_hop(request)->runs > 1)
        stats.saved_members++;
    stats.last_served_ns = MAX(stats.last_served_ns, request->sent_ns);
    if (request->spec.method->fault == FAULT_NONE && !request->spec.method->streams)
        histogram_add(&period->latency, run.now_ns - request->intended_ns);
}

void stats_add_fault(const char *name)
{
    if (fault_counts == NULL)
        fault_counts = json_object();
    json_object_set_new(fault_counts, name,
                        json_integer(json_integer_value(json_object_get(fault_counts, name)) + 1));
    stats.faults++;
    current_period()->faults++;
}

void stats_add_marked_fault(const char *name)
{
    stats_add_fault(name);
    if (mark_count < MARKS_MAX)
        marks[mark_count++] = (struct mark){run.now_ns, name};
}

bool stats_have_passed(void)
{
    return violations_count() == 0 && (run.witness != NULL || stats.succeeded > 0);
}

static json_t *percentile_ms(const struct histogram *latency, double fraction)
{
    if (latency->count == 0)
        return json_null();
    return json_real((double)histogram_percentile_ns(latency, fraction) / (double)MILLISECOND);
}

static json_t *percentiles(const struct histogram *latency)
{
    return json_pack("{so so so so so so}", "p50", percentile_ms(latency, 0.5), "p90",
                     percentile_ms(latency, 0.9), "p99", percentile_ms(latency, 0.99), "p99.9",
                     percentile_ms(latency, 0.999), "p99.99", percentile_ms(latency, 0.9999), "max",
                     percentile_ms(latency, 1));
}

static json_t *distribution(const struct histogram *latency)
{
    json_t *list = json_array();

    for (int step = 0; latency->count > 0 && step <= 4 * CURVE_STEPS; step++) {
        const double fraction = 1 - pow(10, -(double)step / CURVE_STEPS);

        json_array_append_new(list, json_pack("{sf so}", "percentile", 100 * fraction, "ms",
                                              percentile_ms(latency, fraction)));
    }
    return list;
}

static json_t *timeline(void)
{
    json_t *list = json_array();

    for (size_t i = 0; i < period_count; i++) {
        const struct period *period = &periods[i];
        const double width = clock_seconds(period_ns);

        json_array_append_new(list, json_pack("{sf sf sf sI so so}", "seconds", width * (double)i,
                                              "answers_per_second", (double)period->answers / width,
                                              "errors_per_second", (double)period->errors / width,
                                              "faults", (json_int_t)period->faults, "p50_ms",
                                              percentile_ms(&period->latency, 0.5), "p99_ms",
                                              percentile_ms(&period->latency, 0.99)));
    }
    return list;
}

static json_t *mark_list(void)
{
    json_t *list = json_array();

    for (size_t i = 0; i < mark_count; i++)
        json_array_append_new(list, json_pack("{sf ss}", "seconds",
                                              clock_seconds(marks[i].at_ns - run.started_ns),
                                              "event", marks[i].name));
    return list;
}

static json_t *errors_by_code(void)
{
    json_t *errors = json_object();

    for (size_t code = 0; code < COUNT_OF(error_counts); code++) {
        if (error_counts[code] > 0)
            json_object_set_new(errors, mw_code_name((enum mw_code)code),
                                json_integer((json_int_t)error_counts[code]));
    }
    return errors;
}

static json_t *request_counts(void)
{
    return json_pack("{sI sI sI sI sI sI sI}", "sent", (json_int_t)stats.sent, "succeeded",
                     (json_int_t)stats.succeeded, "failed", (json_int_t)stats.failed, "cut_off",
                     (json_int_t)stats.cut_off, "disconnected", (json_int_t)stats.disconnected,
                     "abandoned", (json_int_t)stats.abandoned, "unsent", (json_int_t)stats.unsent);
}

static json_t *safe_string(const char *text)
{
    struct buf safe = {0};

    text_escape(&safe, span_of(text));

    json_t *string = json_string(buf_text(&safe));
    buf_release(&safe);
    return string;
}

static json_t *subject(void)
{
    const struct options *options = &run.options;

    if (options->connect != NULL)
        return json_pack("{so so sf ss}", "endpoint", safe_string(options->connect), "method",
                         safe_string(options->method), "rate", options->rate, "first_error",
                         buf_text(&first_error));
    return json_pack("{sb sI si sI so}", "growth_checked", stats.growth_checked, "seed",
                     (json_int_t)options->seed, "workers", (int)options->workers, "starts",
                     (json_int_t)stats.starts, "folder",
                     stats_have_passed() ? json_null() : safe_string(setup.folder));
}

json_t *stats_to_json(void)
{
    static struct period all;
    const double seconds = clock_seconds(MAX(last_answer_ns - run.started_ns, MICROSECOND));
    json_t *root =
        json_pack("{ss ss sb}", "verdict", stats_have_passed() ? "passed" : "failed", "scenario",
                  run.options.scenario->name, "interrupted", run.interrupted);

    for (size_t i = 0; i < period_count; i++)
        period_merge(&all, &periods[i]);
    json_object_update_new(root, subject());
    json_object_set_new(root, "connections", json_integer(stats.connections));
    json_object_set_new(root, "concurrency", json_integer(run.options.concurrency));
    json_object_set_new(root, "seconds", json_real(seconds));
    json_object_set_new(root, "requests", request_counts());
    json_object_set_new(root, "streams",
                        json_pack("{sI sI sI}", "count", (json_int_t)stats.streams, "items",
                                  (json_int_t)stats.items, "unread",
                                  (json_int_t)stats.unread_streams));
    json_object_set_new(root, "batches",
                        json_pack("{sI sI sI}", "members", (json_int_t)stats.batch_members,
                                  "together", (json_int_t)stats.batched, "saved",
                                  (json_int_t)stats.saved_members));
    json_object_set_new(root, "answers_per_second", json_real((double)all.answers / seconds));
    json_object_set_new(root, "latency_ms", percentiles(&all.latency));
    json_object_set_new(root, "errors", errors_by_code());
    json_object_set_new(root, "fault_count", json_integer((json_int_t)stats.faults));
    json_object_set_new(root, "faults",
                        fault_counts != NULL ? json_incref(fault_counts) : json_object());
    json_object_set_new(root, "violation_count", json_integer((json_int_t)violations_count()));
    json_object_set(root, "violations", violations_list());
    json_object_set_new(root, "distribution", distribution(&all.latency));
    json_object_set_new(root, "timeline", timeline());
    json_object_set_new(root, "marks", mark_list());
    json_object_set_new(root, "memory", sampler_list());
    return root;
}
