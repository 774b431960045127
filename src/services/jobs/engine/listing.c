/* listing.c: gather a page of jobs, or their counts, from those in the caller's reach. */
#include "services/jobs/engine/listing.h"

#include "base/alloc.h"
#include "services/jobs/engine/arguments.h"
#include "services/jobs/engine/replies.h"
#include "services/jobs/engine/values.h"
#include "wire/pack.h"

enum {
    PAGE_DEFAULT = 100,
    PAGE_MAX = 1000,
    OFFERS_MAX = 2000, /* so that a page has a bounded cost, however few jobs match */

    /* In JSON, which is the longer of the forms that an answer can take. */
    AROUND_PAGE_BYTES = 128,
    AROUND_NAMES_BYTES = 200,
    ESCAPE_BYTES = 6,
};

struct listing {
    struct mw_request *request;
    void (*pack)(struct buf *out, const struct listing *listing);
    int64_t counts[JOB_STATE_COUNT];

    struct job_filter filter;
    msgpack_object state; /* as given */
    int64_t limit, offers;
    struct buf page;
    int64_t page_jobs;
    size_t page_json_bytes; /* at most */
    size_t page_json_max;
    int64_t cursor; /* for the next page, or 0 */
};

#define AT(member) offsetof(struct listing, member)

static const struct field filter_fields[] = {
    {"state", FIELD_VALUE, AT(state)},
    {"method", FIELD_TEXT, AT(filter.method), METHOD_NAME_MAX},
    {"since", FIELD_TIME, AT(filter.since)},
    {"until", FIELD_TIME, AT(filter.until)},
    {"limit", FIELD_COUNT, AT(limit), INT64_MAX},
    {"cursor", FIELD_COUNT, AT(filter.before), INT64_MAX},
    {NULL},
};

const struct job_filter *listing_filter(const struct listing *listing)
{
    return &listing->filter;
}

static bool matches(const struct listing *listing, const struct job *job)
{
    const struct job_filter *filter = &listing->filter;

    return (filter->state == JOB_STATE_COUNT || filter->state == job->state) &&
           (filter->method[0] == '\0' || strcmp(filter->method, job->method) == 0) &&
           job->submitted >= filter->since && job->submitted < filter->until &&
           mw_service_caller_may_call(listing->request, job->method);
}

static size_t json_bytes_at_most(const char *text)
{
    size_t bytes = 0;

    for (; *text != '\0'; text++)
        bytes += *text >= ' ' && *text <= '~' && *text != '"' && *text != '\\' ? 1 : ESCAPE_BYTES;
    return bytes;
}

/* False if the page is full. */
static bool add_to_page(struct listing *listing, const struct job *job)
{
    listing->page_json_bytes +=
        json_bytes_at_most(job->id) + json_bytes_at_most(job->method) + AROUND_NAMES_BYTES;
    if (listing->page_jobs == listing->limit ||
        (listing->page_jobs > 0 &&
         listing->page_json_bytes + AROUND_PAGE_BYTES > listing->page_json_max))
        return false;
    job_pack(&listing->page, job, true);
    listing->page_jobs++;
    return true;
}

bool listing_offer(struct listing *listing, int64_t position, const struct job *job)
{
    if (++listing->offers <= OFFERS_MAX &&
        (job == NULL || !matches(listing, job) || add_to_page(listing, job)))
        return true;
    listing->cursor = position + 1;
    return false;
}

void listing_count(struct listing *listing, const char *method, enum job_state state, int64_t jobs)
{
    if (state < JOB_STATE_COUNT && mw_service_caller_may_call(listing->request, method))
        listing->counts[state] += jobs;
}

static void pack_page(struct buf *out, const struct listing *listing)
{
    pack_map(out, 2);
    pack_text(out, "jobs");
    pack_array(out, (size_t)listing->page_jobs);
    buf_append(out, listing->page.data, listing->page.size);
    out->failed |= listing->page.failed;
    if (listing->cursor != 0)
        pack_key_uint(out, "cursor", (uint64_t)listing->cursor);
    else
        pack_key_text(out, "cursor", NULL);
}

static void pack_counts(struct buf *out, const struct listing *listing)
{
    pack_map(out, JOB_STATE_COUNT);
    for (enum job_state state = JOB_QUEUED; state < JOB_STATE_COUNT; state++)
        pack_key_uint(out, job_state_name(state), (uint64_t)listing->counts[state]);
}

void listing_finish(struct listing *listing, const struct job_fault *fault)
{
    struct buf result = {0};

    if (fault != NULL) {
        reply_fault(listing->request, fault);
    } else {
        listing->pack(&result, listing);
        reply_packed(listing->request, &result);
    }
    buf_release(&listing->page);
    free(listing);
}

static bool read_filter(struct listing *listing)
{
    if (!arguments_read_filter(listing->request, filter_fields, listing))
        return false;
    listing->filter.state = job_state_named(string_of(listing->state));
    if (listing->filter.state == JOB_STATE_COUNT && listing->state.type != MSGPACK_OBJECT_NIL)
        return refuse(listing->request, MW_BAD_REQUEST,
                      "state must be queued, running, done, failed or cancelled");
    return (listing->limit >= 1 && listing->limit <= PAGE_MAX) ||
           refuse(listing->request, MW_BAD_REQUEST, "limit must be from 1 to %d", PAGE_MAX);
}

void job_list(struct mw_request *request)
{
    struct listing *listing = xmalloc(sizeof(*listing));
    const char *method = listing->filter.method;

    *listing = (struct listing){request, pack_page, .filter = {.until = NEVER, .before = NEVER},
                                .limit = PAGE_DEFAULT};
    listing->page_json_max = mw_setting("max_message").via.u64;
    if (job_driver.answer_max != NULL)
        listing->page_json_max = MIN(listing->page_json_max, job_driver.answer_max());
    if (!read_filter(listing))
        free(listing);
    else if (method[0] != '\0' && !mw_service_caller_may_call(request, method))
        listing_finish(listing, NULL); /* a cursor would tell how many there are */
    else
        job_driver.list(listing);
}

void job_counts(struct mw_request *request)
{
    struct listing *listing = xmalloc(sizeof(*listing));

    *listing = (struct listing){request, pack_counts};
    job_driver.count(listing);
}
