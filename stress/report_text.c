/* report_text.c: put the figures into words. Their strings are already safe for a terminal. */
#include "report.h"

enum {
    LABEL_WIDTH = 13,
    LINE_WIDTH = 100,
};

/* With commas between the thousands. */
static void put_count(struct buf *out, double value)
{
    char digits[32];
    const int size = snprintf(digits, sizeof(digits), "%.0f", value);

    for (int i = 0; i < size; i++)
        buf_printf(out, "%s%c", i > 0 && (size - i) % 3 == 0 ? "," : "", digits[i]);
}

static void put_item(struct buf *out, double count, const char *what)
{
    if (count == 0)
        return;
    buf_printf(out, "%s", out->size > 0 ? ", " : "");
    put_count(out, count);
    buf_printf(out, " %s", what);
}

static void put_tally(struct buf *out, json_t *counts)
{
    const char *name;
    json_t *count;

    json_object_foreach (counts, name, count)
        put_item(out, json_number_value(count), name);
}

static void write_run(struct buf *out, json_t *root)
{
    if (report_string(root, "endpoint") != NULL) {
        buf_printf(out, "%s at %s", report_string(root, "method"), report_string(root, "endpoint"));
        if (report_number(root, "rate") > 0)
            buf_printf(out, ", open loop at %.10g a second", report_number(root, "rate"));
        else
            put_item(out, report_number(root, "concurrency"), "in flight");
    } else {
        buf_printf(out, "%s, seed %.0f", report_string(root, "scenario"),
                   report_number(root, "seed"));
        put_item(out, report_number(root, "workers"), "workers");
    }
    put_item(out, report_number(root, "connections"), "connections");
    if (report_number(root, "starts") > 1)
        put_item(out, report_number(root, "starts"), "starts and stops");
    buf_printf(out, ", %.1f s%s", report_number(root, "seconds"),
               json_is_true(json_object_get(root, "interrupted")) ? ", interrupted" : "");
}

static void write_requests(struct buf *out, json_t *root)
{
    json_t *requests = json_object_get(root, "requests");

    put_item(out, report_number(requests, "sent"), "sent");
    put_item(out, report_number(requests, "succeeded"), "succeeded");
    put_item(out, report_number(requests, "failed"), "failed");
    put_item(out, report_number(requests, "cut_off"), "cut off");
    put_item(out, report_number(requests, "abandoned"), "abandoned by their client");
    put_item(out, report_number(requests, "unsent"), "due but never sent");
}

static void write_streams(struct buf *out, json_t *root)
{
    json_t *streams = json_object_get(root, "streams");

    put_item(out, report_number(streams, "count"), "started");
    put_item(out, report_number(streams, "items"), "items checked");
    put_item(out, report_number(streams, "unread"), "cancelled for a stalled reader");
}

static void write_batches(struct buf *out, json_t *root)
{
    json_t *batches = json_object_get(root, "batches");

    put_item(out, report_number(batches, "members"), "members");
    put_item(out, report_number(batches, "together"), "of them with others");
    put_item(out, report_number(batches, "saved"), "saved from a lost batch");
}

static void write_throughput(struct buf *out, json_t *root)
{
    put_item(out, report_number(root, "answers_per_second"), "answers a second");
}

static void write_latency(struct buf *out, json_t *root)
{
    const char *name;
    json_t *value;

    json_object_foreach (json_object_get(root, "latency_ms"), name, value) {
        const double ms = json_number_value(value);

        if (!json_is_null(value))
            buf_printf(out, "%s%s %.*f ms", out->size > 0 ? ", " : "", name,
                       (ms < 100) + (ms < 10) + (ms < 1), ms);
    }
}

static void write_errors(struct buf *out, json_t *root)
{
    put_tally(out, json_object_get(root, "errors"));
}

static void write_first_error(struct buf *out, json_t *root)
{
    if (report_string(root, "first_error") != NULL)
        buf_printf(out, "%s", report_string(root, "first_error"));
}

static void write_faults(struct buf *out, json_t *root)
{
    put_tally(out, json_object_get(root, "faults"));
}

static void write_growth(struct buf *out, json_t *root)
{
    if (json_is_false(json_object_get(root, "growth_checked")))
        buf_printf(out, "not checked: no router lived through enough samples");
}

static void write_folder(struct buf *out, json_t *root)
{
    if (report_string(root, "folder") != NULL)
        buf_printf(out, "the server's log and incidents are in %s", report_string(root, "folder"));
}

const struct report_row report_rows[] = {
    {"Run", write_run},         {"Requests", write_requests},       {"Streams", write_streams},
    {"Batches", write_batches}, {"Throughput", write_throughput},   {"Latency", write_latency},
    {"Errors", write_errors},   {"First error", write_first_error}, {"Faults", write_faults},
    {"Growth", write_growth},   {"Evidence", write_folder},         {NULL},
};

void report_headline(struct buf *out, json_t *root)
{
    const double violations = report_number(root, "violation_count");

    if (violations > 0) {
        buf_printf(out, "FAILED: ");
        put_count(out, violations);
        buf_printf(out, " violation%s", violations > 1 ? "s" : "");
        if (json_object_get(root, "seed") != NULL)
            buf_printf(out, " with --scenario %s --seed %.0f", report_string(root, "scenario"),
                       report_number(root, "seed"));
    } else if (strcmp(report_string(root, "verdict"), "passed") != 0) {
        buf_printf(out, "FAILED: no request succeeded");
    } else {
        buf_printf(out, "PASSED: no violation in ");
        put_count(out, report_number(json_object_get(root, "requests"), "sent"));
        buf_printf(out, " requests");
        if (report_number(root, "fault_count") > 0) {
            buf_printf(out, " and ");
            put_count(out, report_number(root, "fault_count"));
            buf_printf(out, " faults");
        }
    }
}

void report_violation(struct buf *out, json_t *violation)
{
    buf_printf(out, "%s at %.3f s: ", report_string(violation, "kind"),
               report_number(violation, "seconds"));
    if (report_string(violation, "method") != NULL)
        buf_printf(out, "request %.0f (%s, %s): ", report_number(violation, "request"),
                   report_string(violation, "method"), report_string(violation, "transport"));
    buf_printf(out, "%s", report_string(violation, "detail"));
}

/* Breaks a long row after its commas. */
static void print_row(FILE *file, const char *label, const char *text)
{
    int column = fprintf(file, "%-*s", LABEL_WIDTH, label);

    while (*text != '\0') {
        const char *comma = strstr(text, ", ");
        const int size = comma != NULL ? (int)(comma - text) + 1 : (int)strlen(text);

        if (column > LABEL_WIDTH && column + size > LINE_WIDTH) {
            column = fprintf(file, "\n%*s", LABEL_WIDTH - 1, "") - 1;
        }
        column += fprintf(file, "%.*s", size, text);
        text += size;
    }
    fputc('\n', file);
}

void report_text(FILE *file, json_t *root)
{
    struct buf text = {0};
    json_t *violation;
    size_t i;

    for (const struct report_row *row = report_rows; row->label != NULL; row++) {
        row->write(&text, root);
        if (text.size > 0)
            print_row(file, row->label, buf_text(&text));
        buf_clear(&text);
    }
    json_array_foreach (json_object_get(root, "violations"), i, violation) {
        report_violation(&text, violation);
        buf_printf(&text, "\n");
    }
    report_headline(&text, root);
    fprintf(file, "\n%s\n", buf_text(&text));
    buf_release(&text);
}
