/* replay.c: read kept events, a page at a time, oldest first. */
#include "services/jobs/sqlite/replay.h"

#include "base/text.h"
#include "services/jobs/engine/arguments.h"
#include "services/jobs/engine/replies.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/history.h"
#include "wire/pack.h"
#include "wire/plain.h"
#include "wire/scan.h"
#include "wire/traceback.h"
#include "wire/typed.h"

#define PAGE_BYTES (256 * KIB)

enum {
    ROWS_PER_PAGE = 2000,     /* looked at, whether or not they match */
    PAGE_ENVELOPE_BYTES = 48, /* an answer and its page, apart from the events */
    AROUND_EVENT = 3,         /* containers: the answer, the page and its list */
};

struct page {
    char glob[TAG_MAX + 1];
    int64_t since;
    int64_t cursor; /* the last row already seen */
    int64_t through;
    struct mw_request *request;
    struct mw_service_request reader;
    size_t max_message;

    struct buf events;
    size_t count;
};

static const struct field filter_fields[] = {
    {"glob", FIELD_TEXT, offsetof(struct page, glob), TAG_MAX},
    {"since", FIELD_TIME, offsetof(struct page, since)},
    {"cursor", FIELD_COUNT, offsetof(struct page, cursor), INT64_MAX},
    {"through", FIELD_COUNT, offsetof(struct page, through), INT64_MAX},
    {NULL},
};

/* All but the value of its last member. */
static void pack_head(struct buf *out, sqlite3_stmt *row, const char *tag, const char *last_key)
{
    buf_clear(out);
    pack_map(out, 3);
    job_pack_time(out, "time", sqlite3_column_int64(row, 1));
    pack_key_text(out, "tag", tag);
    pack_text(out, last_key);
}

static void pack_gap(struct buf *out, sqlite3_stmt *row, int64_t missed)
{
    pack_head(out, row, "event.missed", "missed");
    if (missed > 0)
        pack_int(out, missed);
    else
        pack_nil(out);
}

/* False if no page can carry it: max_message may have been lowered, or it may nest too deep with a
 * page around it. The router would spell a whole page plainly, and then one event that grew too
 * large would bar all the rest. */
static bool pack_event(struct buf *out, sqlite3_stmt *row, const struct page *page)
{
    struct span data = db_bytes(row, 4);
    struct buf changed = {0};

    if (!page->reader.typed && typed_is_in(data)) {
        if (plain_spell(&changed, data, AROUND_EVENT + 1, page->max_message).code != MW_OK)
            return false;
        data = buf_span(&changed);
    } else if (page->reader.hides_tracebacks) {
        data = traceback_leave_out_of_event(&changed, db_text(row, 2), data);
    }
    pack_head(out, row, db_text(row, 2), "data");
    if (data.size > 0)
        buf_append(out, data.data, data.size);
    else
        pack_nil(out);
    buf_release(&changed);
    return out->size + PAGE_ENVELOPE_BYTES <= page->max_message + MW_SERVICE_WRAPPING_BYTES &&
           scan_whole(buf_span(out), AROUND_EVENT) == SCAN_DONE;
}

static bool wants(const struct page *page, sqlite3_stmt *row)
{
    const struct span data = db_bytes(row, 4);

    return text_glob(page->glob, db_text(row, 2)) &&
           mw_service_caller_may_hear(page->request, db_text(row, 2), data.data, data.size);
}

/* False if the row must wait for the next page. */
static bool add_row(struct page *page, sqlite3_stmt *row)
{
    struct buf event = {0};

    if (sqlite3_column_type(row, 2) == SQLITE_NULL)
        pack_gap(&event, row, sqlite3_column_int64(row, 3));
    else if (!wants(page, row))
        return true;
    else if (!pack_event(&event, row, page))
        pack_gap(&event, row, 1);

    const bool has_room = page->count == 0 ||
                          page->events.size + event.size <= MIN(PAGE_BYTES, page->max_message / 2);
    if (has_room) {
        buf_append(&page->events, event.data, event.size);
        page->events.failed |= event.failed;
        page->count++;
    }
    buf_release(&event);
    return has_room;
}

/* Moves the cursor on. Returns whether there may be more. */
static bool fill_page(struct page *page)
{
    if (page->cursor == 0 && page->since > 0)
        page->cursor = db_number(DB_QUERY("SELECT coalesce((SELECT seq - 1 FROM events"
                                          " WHERE time >= ? ORDER BY time, seq LIMIT 1),"
                                          " (SELECT max(seq) FROM events))",
                                          mw_int(page->since)),
                                 0);

    sqlite3_stmt *rows = DB_QUERY(
        "SELECT seq, time, tag, missed, data FROM events WHERE seq > ? AND seq <= ? ORDER BY seq",
        mw_int(page->cursor), mw_int(page->through));
    for (int seen = 0; db_next(rows); seen++) {
        if (seen == ROWS_PER_PAGE || !add_row(page, rows))
            return true;
        page->cursor = sqlite3_column_int64(rows, 0);
    }
    return false;
}

static void reply_page(struct mw_request *request, const struct page *page, bool more)
{
    struct buf result = {.failed = page->events.failed};

    pack_map(&result, 3);
    pack_text(&result, "events");
    pack_array(&result, page->count);
    buf_append(&result, page->events.data, page->events.size);
    pack_key_uint(&result, "cursor", (uint64_t)page->cursor);
    pack_key_bool(&result, "more", more);
    reply_packed(request, &result);
}

void event_history(struct mw_request *request)
{
    struct page page = {"*", .through = NEVER, .request = request,
                        .reader = mw_service_read(request),
                        .max_message = mw_setting("max_message").via.u64};

    if (!history_check_kept(request) || !arguments_read_filter(request, filter_fields, &page))
        return;
    db_open();

    const bool more = fill_page(&page);
    if (batch_finish_read())
        reply_page(request, &page, more);
    else
        refuse(request, MW_UNAVAILABLE, "%s", db_trouble());
    buf_release(&page.events);
}
