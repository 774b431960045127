/* listing.c: look at many jobs. Every filter is a walk along indexes that ends with the page, so
 * its cost does not grow with the file. */
#include "listing.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

#include "clock.h"
#include "options.h"
#include "page.h"
#include "record.h"
#include "refusal.h"

enum {
    PAGE_DEFAULT = 100,
    PAGE_MAX = 1000,
};

struct filter {
    int64_t states; /* a bit for each */
    const char *method;
    double since, until;
    int64_t limit;
    int64_t cursor;
};

/* One walk for each state, which SQLite merges. ?1 is the states' bits. */
/* clang-format off */
#define WALK(state, also) \
    "SELECT seq FROM jobs WHERE ?1 >> " #state " & 1 AND state = " #state \
    " AND seq >= ?2 AND seq < ?3" also
#define PAGE(also) \
    "SELECT " RECORD_BRIEF_COLUMNS ", seq FROM jobs WHERE seq IN (" \
    WALK(0, also) " UNION ALL " WALK(1, also) " UNION ALL " WALK(2, also) " UNION ALL " \
    WALK(3, also) " UNION ALL " WALK(4, also) " UNION ALL " WALK(5, also) \
    " ORDER BY 1 DESC LIMIT ?4) ORDER BY seq DESC"
/* clang-format on */

static int64_t states_named(const char *name)
{
    int64_t states = 0;

    for (int state = 0; state < JOB_STATE_COUNT; state++)
        if (name == NULL || strcasecmp(name, job_state_name((enum job_state)state)) == 0)
            states |= 1 << state;
    return states;
}

static int64_t first_submitted_at(double seconds)
{
    return db_number(
        DB_QUERY("SELECT seq FROM jobs WHERE submitted >= ? ORDER BY submitted, seq LIMIT 1",
                 mw_int(time_ms(seconds))),
        NEVER);
}

/* One row more than the page, to learn whether another follows. */
static sqlite3_stmt *query_page(const struct filter *filter)
{
    int64_t from = filter->since > 0 ? first_submitted_at(filter->since) : 0;
    int64_t before =
        MIN(filter->cursor, filter->until >= 0 ? first_submitted_at(filter->until) : NEVER);
    const msgpack_object values[] = {mw_int(filter->states), mw_int(from), mw_int(before),
                                     mw_int(filter->limit + 1), mw_text(filter->method)};

    return filter->method != NULL ? db_query(PAGE(" AND method = ?5"), values, 5)
                                  : db_query(PAGE(""), values, 4);
}

static void answer_page(struct mw_request *request, const struct filter *filter)
{
    const bool has_file = db_exists();
    const size_t page_bytes = mw_setting("max_message").via.u64 / 2;
    struct page page = {0};
    int64_t last = 0;
    bool has_more = false;

    if (has_file) {
        db_open();
        for (sqlite3_stmt *rows = query_page(filter); !has_more && db_next(rows);) {
            struct record record;

            has_more = page.count == filter->limit || page.bytes.size > page_bytes;
            if (has_more)
                continue;
            record_from_row(rows, &record);
            page_add(&page, mw_map(record.members, RECORD_BRIEF_MEMBERS));
            last = sqlite3_column_int64(rows, RECORD_BRIEF_MEMBERS);
        }
    }
    if (!has_file || db_finish_for(request))
        mw_return(request, MW_MAP({mw_text("jobs"), page_value(&page)},
                                  {mw_text("cursor"), has_more ? mw_int(last) : mw_nil()}));
    page_release(&page);
}

void job_list(struct mw_request *request)
{
    char *state = NULL, *method = NULL;
    double since = 0, until = -1;
    int64_t limit = PAGE_DEFAULT, cursor = NEVER;
    msgpack_object filter;

    if (lone_map(request, &filter) &&
        READ_OPTIONS(request, filter, TEXT_OPTION(state), TEXT_OPTION(method), MW_ARG(since),
                     MW_ARG(until), MW_ARG(limit), MW_ARG(cursor))) {
        if (states_named(state) == 0)
            refuse(request, MW_BAD_REQUEST,
                   "state must be queued, running, done, failed or cancelled");
        else if (limit < 1 || limit > PAGE_MAX)
            refuse(request, MW_BAD_REQUEST, "limit must be from 1 to %d", PAGE_MAX);
        else
            answer_page(request,
                        &(struct filter){states_named(state), method, since, until, limit, cursor});
    }
    free(state);
    free(method);
}

void job_counts(struct mw_request *request)
{
    int64_t jobs[JOB_STATE_COUNT] = {0};
    msgpack_object_kv members[JOB_STATE_COUNT];

    if (db_exists()) {
        db_open();
        for (int state = 0; state < JOB_STATE_COUNT; state++)
            jobs[state] =
                db_number(DB_QUERY("SELECT jobs FROM counts WHERE state = ?", mw_int(state)), 0);
        if (!db_finish_for(request))
            return;
    }
    jobs[JOB_DELAYED] += jobs[JOB_QUEUED];
    for (int state = 0; state < JOB_STATE_COUNT; state++)
        members[state] = (msgpack_object_kv){mw_text(job_state_name((enum job_state)state)),
                                             mw_int(jobs[state])};
    mw_return(request, mw_map(members + JOB_DELAYED, JOB_STATE_COUNT - JOB_DELAYED));
}
