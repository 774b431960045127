/* job_list.c: `mwpool job list` gathers pages of jobs into one table. */
#include <inttypes.h>

#include "base/units.h"
#include "cli/job.h"
#include "cli/timestamp.h"
#include "cli/view.h"
#include "wire/pack.h"

enum {
    LIMIT_DEFAULT = 100,
    PAGE_JOBS = 500,
};

struct listing {
    const struct invocation *invocation;
    double since, until;
    uint32_t limit;
    uint64_t cursor; /* 0 before the first page and after the last */
    struct buf jobs; /* encoded, one after the other */
    uint32_t count;
};

static enum exit_status fetch_page(const struct remote *remote, struct listing *listing)
{
    const bool has_until = cli_has(listing->invocation, "until");
    struct buf params = {0}, page = {0};
    struct span job;

    pack_map(&params, 4 + (size_t)has_until + (size_t)(listing->cursor != 0));
    pack_key_text(&params, "state", cli_value(listing->invocation, "state"));
    pack_key_text(&params, "method", cli_value(listing->invocation, "method"));
    pack_key_double(&params, "since", listing->since);
    pack_key_uint(&params, "limit", MIN(listing->limit - listing->count, (uint32_t)PAGE_JOBS));
    if (has_until)
        pack_key_double(&params, "until", listing->until);
    if (listing->cursor != 0)
        pack_key_uint(&params, "cursor", listing->cursor);

    enum exit_status status = remote_call(remote, "job.list", buf_span(&params), &page);
    for (struct span rest = items_of(member_value(buf_span(&page), "jobs"));
         read_value(&rest, &job); listing->count++)
        buf_append(&listing->jobs, job.data, job.size);
    listing->cursor = member_uint(buf_span(&page), "cursor");
    buf_release(&params);
    buf_release(&page);
    return status;
}

static void view_table(struct buf *out, struct span jobs)
{
    struct table table = {
        (const char *const[]){"ID", "STATE", "METHOD", ">ATTEMPTS", "SUBMITTED", ">TOOK", NULL}};
    struct span job;

    if (jobs.size == 0)
        buf_printf(out, "No jobs.\n");
    while (read_value(&jobs, &job)) {
        double started = member_number(job, "started"), ended = member_number(job, "ended");
        int64_t took_ms = (int64_t)((ended - started) * 1000 + 0.5);

        table_text(&table, member_text(job, "id"));
        table_text(&table, member_text(job, "state"));
        table_text(&table, member_text(job, "method"));
        table_printf(&table, "%" PRIu64, member_uint(job, "attempts"));
        table_text(&table, span_of(timestamp_text(member_number(job, "submitted")).text));
        table_printf(&table, "%s",
                     started > 0 && took_ms >= 0 ? text_duration(took_ms * MILLISECOND).text : "-");
    }
    table_finish(&table, out, 0);
}

static enum exit_status print_listing(const struct remote *remote, const struct listing *listing)
{
    struct buf array = {0}, out = {0};

    if (remote->json) {
        pack_array(&array, listing->count);
        buf_append(&array, listing->jobs.data, listing->jobs.size);
        view_result(&out, buf_span(&array));
    } else {
        view_table(&out, buf_span(&listing->jobs));
    }
    out.failed |= array.failed || listing->jobs.failed;
    buf_release(&array);

    enum exit_status status = view_print(&out);
    if (listing->cursor != 0 && !cli_has(listing->invocation, "limit"))
        cli_fail(status, "these are the newest %d; --limit 0 lists all", LIMIT_DEFAULT);
    return status;
}

enum exit_status job_list(const struct invocation *invocation, const struct remote *remote)
{
    struct listing listing = {.invocation = invocation, .limit = LIMIT_DEFAULT};
    const char *limit = cli_value(invocation, "limit");

    if (limit != NULL && units_parse_count(limit, &listing.limit) != NULL)
        return cli_misuse(invocation, "--limit %s: expected a whole number", limit);
    if (listing.limit == 0)
        listing.limit = UINT32_MAX;

    enum exit_status status = timestamp_option(invocation, "since", &listing.since);
    if (status == STATUS_DONE)
        status = timestamp_option(invocation, "until", &listing.until);
    for (bool more = true; more && status == STATUS_DONE;) {
        status = fetch_page(remote, &listing);
        more = listing.cursor != 0 && listing.count < listing.limit;
    }
    if (status == STATUS_DONE)
        status = print_listing(remote, &listing);
    buf_release(&listing.jobs);
    return status;
}
