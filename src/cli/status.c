/* status.c: `mwpool status` shows the server, its pools, their workers and their methods. */
#include "cli/status.h"

#include <inttypes.h>

#include "cli/remote.h"
#include "cli/view.h"

enum {
    INDENT = 2
};

static void add_count(struct table *table, struct span map, const char *key)
{
    table_printf(table, "%" PRIu64, member_uint(map, key));
}

static void add_duration(struct table *table, struct span map, const char *key)
{
    table_printf(table, "%s", member_duration(map, key).text);
}

static void add_size(struct table *table, struct span map, const char *key)
{
    uint64_t bytes = member_uint(map, key);

    table_printf(table, "%s", bytes > 0 ? text_size(bytes).text : "");
}

static void add_active(struct table *table, struct span worker)
{
    const uint64_t lingering = member_uint(worker, "lingering");

    if (lingering == 0)
        add_count(table, worker, "in_flight");
    else
        table_printf(table, "%" PRIu64 " + %" PRIu64 " open", member_uint(worker, "in_flight"),
                     lingering);
}

/* A spare has only the first three. */
static void add_spare(struct table *table, struct span spare)
{
    add_count(table, spare, "pid");
    add_count(table, spare, "generation");
    table_printf(table, "spare");
    for (const char *const *heading = table->headings + 3; *heading != NULL; heading++)
        table_text(table, span_of(""));
}

static void view_workers(struct buf *out, struct span workers, struct span spares)
{
    struct table table = {(const char *const[]){">PID", ">GEN", "STATE", ">AGE", ">SERVED",
                                                ">ACTIVE", ">PRIVATE", ">HEAP", ">RESIDENT",
                                                ">BUSY", "METHOD", NULL}};
    struct span worker;

    while (read_value(&workers, &worker)) {
        struct span memory = member_value(worker, "memory");

        add_count(&table, worker, "pid");
        add_count(&table, worker, "generation");
        table_text(&table, member_text(worker, "state"));
        add_duration(&table, worker, "age");
        add_count(&table, worker, "served");
        add_active(&table, worker);
        add_size(&table, memory, "private");
        add_size(&table, memory, "allocated");
        add_size(&table, memory, "resident");
        add_duration(&table, worker, "busy_for");
        table_work(&table, worker, member_text(worker, "http"));
    }
    while (read_value(&spares, &worker))
        add_spare(&table, worker);
    table_finish(&table, out, INDENT);
}

static void add_errors(struct table *table, struct span errors)
{
    struct buf text = {0};
    struct span code;
    uint32_t pairs = 0;
    uint64_t count = 0;

    if (read_map(&errors, &pairs))
        while (read_str(&errors, &code) && read_uint(&errors, &count))
            buf_printf(&text, "%s%" PRIu64 " %.*s", text.size > 0 ? ", " : "", count,
                       (int)code.size, code.data);
    table_text(table, buf_span(&text));
    buf_release(&text);
}

/* A label's row has only the first two figures. */
static void add_stats(struct table *table, struct span row, bool label)
{
    static const char *const percentiles[] = {"p50", "p90", "p99", "max"};

    add_count(table, row, "in_flight");
    add_count(table, row, "queued");
    if (label) {
        table_printf(table, "-");
        table_printf(table, "-");
    } else {
        add_count(table, row, "answered");
        table_printf(table, "%.1f", member_number(row, "rate"));
    }
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        add_duration(table, member_value(row, "latency"), percentiles[i]);
    add_errors(table, member_value(row, "errors"));
}

/* Methods that nobody has called are left to `mwpool methods`. */
static void view_methods(struct buf *out, struct span methods)
{
    struct table table = {(const char *const[]){"METHOD", ">ACTIVE", ">QUEUED", ">ANSWERED",
                                                ">RATE/S", ">P50", ">P90", ">P99", ">MAX", "ERRORS",
                                                NULL}};
    struct span method;
    struct span label;

    while (read_value(&methods, &method)) {
        struct span labels = items_of(member_value(method, "labels"));

        if (member_uint(method, "answered") == 0 && member_uint(method, "in_flight") == 0 &&
            member_uint(method, "queued") == 0)
            continue;
        table_text(&table, member_text(method, "name"));
        add_stats(&table, method, false);
        while (read_value(&labels, &label)) {
            struct span name = member_text(label, "name");

            table_printf(&table, "  [%.*s]", (int)name.size, name.data);
            add_stats(&table, label, true);
        }
    }
    if (table.cells.size > 0)
        buf_printf(out, "\n");
    table_finish(&table, out, INDENT);
}

static void view_remark(struct buf *out, const char *heading, struct span text)
{
    if (text.size == 0)
        return;
    buf_printf(out, "%s: ", heading);
    view_lines(out, text);
}

static void view_site(struct buf *out, struct span site)
{
    struct span replies = member_value(site, "replies");
    struct span status;
    uint32_t pairs = 0;
    uint64_t count = 0;

    if (!read_map(&replies, &pairs))
        return;
    buf_printf(out, "Site ");
    text_escape(out, member_text(site, "pool"));
    buf_printf(out, " on ");
    text_escape(out, member_text(site, "listener"));
    buf_printf(out, ": connections %" PRIu64 ", WebSockets %" PRIu64 ", replies",
               member_uint(site, "connections"), member_uint(site, "websockets"));
    while (read_str(&replies, &status) && read_uint(&replies, &count)) {
        buf_printf(out, " ");
        text_escape(out, status);
        buf_printf(out, "=%" PRIu64, count);
    }
    buf_printf(out, "\n");
}

static void view_pool(struct buf *out, struct span pool)
{
    uint64_t low = member_uint(pool, "min_workers");
    uint64_t high = member_uint(pool, "max_workers");

    buf_printf(out, "\nPool ");
    text_escape(out, member_text(pool, "name"));
    buf_printf(out, ": %s, generation %" PRIu64 ", workers %" PRIu64,
               member_is_true(pool, "ready") ? "ready" : "not ready",
               member_uint(pool, "generation"), low);
    if (high != low)
        buf_printf(out, "..%" PRIu64, high);
    buf_printf(out, ", queued %" PRIu64, member_uint(pool, "queued"));
    if (member_uint(pool, "queued_bytes") >= KIB)
        buf_printf(out, " (%s)", text_size(member_uint(pool, "queued_bytes")).text);
    buf_printf(out, "\n");
    view_site(out, member_value(pool, "site"));
    view_remark(out, "Fault", member_text(pool, "fault"));
    view_remark(out, "Trouble", member_text(pool, "trouble"));
    view_workers(out, items_of(member_value(pool, "workers")),
                 items_of(member_value(pool, "spares")));
    view_methods(out, items_of(member_value(pool, "methods")));
}

bool status_awaited(struct span status, struct awaited *awaited)
{
    const struct span map = member_value(status, "awaited");

    awaited->calls = (uint32_t)member_uint(map, "calls");
    awaited->jobs = (uint32_t)member_uint(map, "jobs");
    awaited->due_ns = (int64_t)(CLAMP(member_number(map, "at_most"), 0, INT32_MAX) * SECOND);
    text_copy(awaited->method, sizeof(awaited->method), member_text(map, "method"));
    return awaited->calls > 0 || awaited->jobs > 0;
}

void status_view_unserved(struct buf *out, struct span result)
{
    struct span entry;

    for (struct span rest = items_of(member_value(result, "unserved_jobs"));
         read_value(&rest, &entry);) {
        const uint64_t jobs = member_uint(entry, "jobs");

        buf_printf(out, "No pool serves ");
        text_escape(out, member_text(entry, "method"));
        buf_printf(out, ", for which %" PRIu64 " %s in ", jobs,
                   jobs == 1 ? "job waits" : "jobs wait");
        text_escape(out, member_text(entry, "service"));
        buf_printf(out, ".\n");
    }
}

void status_view(struct buf *out, struct span status)
{
    struct awaited awaited;
    struct span requests = member_value(status, "requests");
    struct span events = member_value(status, "events");
    struct span pool;

    buf_printf(out, "Server %" PRIu64 ": ", member_uint(status, "pid"));
    text_escape(out, member_text(status, "state"));
    buf_printf(out, ", up %s, router %" PRIu64 ", connections %" PRIu64 "\n",
               member_duration(status, "uptime").text, member_uint(status, "router_pid"),
               member_uint(status, "connections"));
    if (status_awaited(status, &awaited)) {
        buf_printf(out, "Stopping: ");
        awaited_describe(out, &awaited, 0);
        buf_printf(out, ".\n");
    }
    buf_printf(out,
               "Requests: %" PRIu64 " accepted, %" PRIu64 " answered, %" PRIu64 " discarded. "
               "Events: %" PRIu64 " fired, %" PRIu64 " missed.\n",
               member_uint(requests, "accepted"), member_uint(requests, "answered"),
               member_uint(status, "discarded"), member_uint(events, "fired"),
               member_uint(events, "missed"));
    status_view_unserved(out, status);
    for (struct span rest = items_of(member_value(status, "pools")); read_value(&rest, &pool);)
        view_pool(out, pool);
}

static enum exit_status show_status(const struct invocation *invocation)
{
    return remote_show(invocation, "pool.status", NO_PARAMS, ROUTER_TIMEOUT, status_view);
}

const struct command command_status = {
    .name = "status",
    .summary = "show the pools, their workers and their methods",
    .shared_options = cli_client_options,
    .run = show_status,
    .effect = EFFECT_LOOKS,
};
