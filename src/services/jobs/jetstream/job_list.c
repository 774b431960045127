/* job_list.c: walk the index back from the cursor, and read the record of each entry. Runs in the
 * bridge. */
#include "services/jobs/jetstream/job_list.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "services/common/util.h"
#include "services/common/values.h"
#include "services/jobs/jetstream/errand.h"
#include "services/jobs/jetstream/index.h"
#include "services/jobs/jetstream/ledger.h"

/* The index is in order of time only as far as the servers' clocks agree. */
#define CLOCK_SKEW_S 3600.0

enum {
    PAGE_DEFAULT = 100,
    PAGE_MAX = 1000,
    ENTRIES_PER_PAGE_MAX = 2000,
    ROOM_AROUND_JOBS = 128,
};

struct listing {
    struct errand errand;
    int state; /* or -1 for any */
    msgpack_object method;
    double since, until;
    int64_t limit, count, entries;
    int64_t place; /* of the entry in hand */
    msgpack_sbuffer page;
    size_t json_size; /* of the page */
};

static bool matches(const struct listing *listing, const struct job *job)
{
    return job->entry == listing->place &&
           (listing->state < 0 || listing->state == (int)job->state) &&
           (listing->method.type == MSGPACK_OBJECT_NIL ||
            msgpack_object_equal(listing->method, job->method));
}

static void return_page(struct listing *listing, int64_t cursor)
{
    msgpack_sbuffer page = listing->page;
    msgpack_object *jobs = zeroed((size_t)listing->count * sizeof(*jobs));
    size_t offset = 0;

    for (int64_t i = 0; i < listing->count; i++)
        if (msgpack_unpack(page.data, page.size, &offset, listing->errand.zone, &jobs[i]) <= 0)
            abort(); /* we encoded it, so there is no memory */
    errand_return(&listing->errand,
                  MW_MAP({mw_text("jobs"), mw_array(jobs, (size_t)listing->count)},
                         {mw_text("cursor"), cursor != 0 ? mw_int(cursor) : mw_nil()}));
    msgpack_sbuffer_destroy(&page);
    free(jobs);
}

static void give_up(struct listing *listing, const char *trouble)
{
    msgpack_sbuffer_destroy(&listing->page);
    errand_fail(&listing->errand, MW_UNAVAILABLE, false, "%s", trouble);
}

static void on_entry(void *context, const struct entry *entry, const char *trouble);

/* False if the page is full. JSON is the longer of the forms that the reply can take. */
static bool add_to_page(struct listing *listing, const struct job *job)
{
    struct job_view view;
    const msgpack_object shown = job_show(job, true, &view);
    char *json = must(mw_json_from_object(&shown, MW_JSON_COMPACT));

    listing->json_size += strlen(json) + 1;
    free(json);
    if (listing->count == listing->limit ||
        (listing->count > 0 && listing->json_size + ROOM_AROUND_JOBS > link_max_payload()))
        return false;
    encode(&listing->page, shown);
    listing->count++;
    return true;
}

static void on_record(void *context, const struct job *job, const char *trouble)
{
    struct listing *listing = context;

    if (job == NULL && trouble != ledger_unreadable)
        give_up(listing, trouble);
    else if (job != NULL && matches(listing, job) && !add_to_page(listing, job))
        return_page(listing, listing->place + 1);
    else
        index_before(listing->place, on_entry, listing);
}

static void on_entry(void *context, const struct entry *entry, const char *trouble)
{
    struct listing *listing = context;

    if (entry == NULL) {
        give_up(listing, trouble);
        return;
    }

    const double submitted = (double)entry->submitted / 1000;
    listing->place = entry->place;
    if (entry->place == 0 || (entry->id != NULL && submitted < listing->since - CLOCK_SKEW_S))
        return_page(listing, 0);
    else if (++listing->entries > ENTRIES_PER_PAGE_MAX)
        return_page(listing, entry->place + 1);
    else if (entry->id != NULL && submitted >= listing->since && submitted < listing->until)
        ledger_read(entry->id, on_record, listing);
    else
        index_before(entry->place, on_entry, listing);
}

static bool read_time(msgpack_object value, double *seconds)
{
    if (value.type == MSGPACK_OBJECT_FLOAT32 || value.type == MSGPACK_OBJECT_FLOAT64)
        *seconds = value.via.f64;
    else if (value.type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        *seconds = (double)value.via.u64;
    else
        return value.type == MSGPACK_OBJECT_NIL;
    return true;
}

static bool read_state(msgpack_object value, int *state)
{
    char *name = text_of(value);

    *state = -1;
    for (int each = 0; name != NULL && each < JOB_STATE_COUNT; each++)
        if (strcasecmp(name, job_state_name((enum job_state)each)) == 0)
            *state = each;
    free(name);
    return *state >= 0 || value.type == MSGPACK_OBJECT_NIL;
}

/* The filter is the one argument, or the arguments by name. */
static bool read_filter(struct errand *errand, const char *const *names, msgpack_object *values)
{
    msgpack_object filter = errand->params;

    if ((filter.type == MSGPACK_OBJECT_ARRAY ||
         mw_member(filter, "filter").type != MSGPACK_OBJECT_NIL) &&
        !errand_read(errand, errand->params, (const char *const[]){"filter", NULL}, &filter))
        return false;
    if (filter.type == MSGPACK_OBJECT_MAP || filter.type == MSGPACK_OBJECT_NIL)
        return errand_read(errand, filter, names, values);
    errand_fail(errand, MW_BAD_REQUEST, false, "the filter must be a map");
    return false;
}

void job_list(struct call *call, struct body params, msgpack_object meta)
{
    enum {
        STATE,
        METHOD,
        SINCE,
        UNTIL,
        LIMIT,
        CURSOR,
        OPTION_COUNT
    };
    static const char *const names[] = {"state", "method", "since", "until",
                                        "limit", "cursor", NULL};
    struct listing *listing = errand_create(sizeof(*listing), call, params, meta);
    struct errand *errand = &listing->errand;
    msgpack_object values[OPTION_COUNT];
    int64_t cursor = INDEX_END;

    listing->limit = PAGE_DEFAULT;
    listing->until = INFINITY;
    if (!read_filter(errand, names, values) ||
        !errand_number(errand, "limit", values[LIMIT], INT64_MAX, &listing->limit) ||
        !errand_number(errand, "cursor", values[CURSOR], INT64_MAX, &cursor))
        return;
    listing->method = values[METHOD];
    if (!read_state(values[STATE], &listing->state))
        errand_fail(errand, MW_BAD_REQUEST, false,
                    "state must be queued, running, done, failed or cancelled");
    else if (values[METHOD].type != MSGPACK_OBJECT_NIL && values[METHOD].type != MSGPACK_OBJECT_STR)
        errand_fail(errand, MW_BAD_REQUEST, false, "method must be a string");
    else if (!read_time(values[SINCE], &listing->since) ||
             !read_time(values[UNTIL], &listing->until))
        errand_fail(errand, MW_BAD_REQUEST, false, "since and until are seconds since 1970");
    else if (listing->limit < 1 || listing->limit > PAGE_MAX)
        errand_fail(errand, MW_BAD_REQUEST, false, "limit must be from 1 to %d", PAGE_MAX);
    else
        index_before(cursor, on_entry, listing);
}
