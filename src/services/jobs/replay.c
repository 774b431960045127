/* replay.c: read kept events, a page at a time, oldest first. */
#include "replay.h"

#include <fnmatch.h>
#include <mwpool/service.h>
#include <stdlib.h>
#include <sys/param.h>

#include "clock.h"
#include "db.h"
#include "history.h"
#include "options.h"
#include "page.h"
#include "services/common/util.h"

#define PAGE_BYTES (256 * KIB)

enum {
    ROWS_PER_PAGE = 2000,     /* looked at, whether or not they match */
    PAGE_ENVELOPE_BYTES = 48, /* an answer and its page, apart from the events */
};

struct range {
    const char *glob;
    double since;
    int64_t cursor; /* the last row already seen */
    int64_t through;
    bool typed; /* its reader is */
};

/* What could be fired may be too large, or nest too deep, with a page around it. */
static bool fits_a_page(msgpack_object event)
{
    msgpack_sbuffer bytes = {0};

    encode(&bytes, MW_ARRAY(MW_ARRAY(event))); /* as deep as in a page */

    bool fits = bytes.size + PAGE_ENVELOPE_BYTES <= mw_setting("max_message").via.u64 &&
                mw_service_check_params(bytes.data, bytes.size) == MW_OK;
    msgpack_sbuffer_destroy(&bytes);
    return fits;
}

static void add_gap(struct page *page, msgpack_object_kv time, int64_t missed)
{
    page_add(page, MW_MAP(time, {mw_text("tag"), mw_text("event.missed")},
                          {mw_text("missed"), missed > 0 ? mw_int(missed) : mw_nil()}));
}

static void add_event(struct page *page, msgpack_object_kv time, const char *tag,
                      const msgpack_sbuffer *bytes)
{
    msgpack_unpacked data;

    msgpack_unpacked_init(&data);
    (void)msgpack_unpack_next(&data, bytes->data, bytes->size, NULL); /* or it stays nil */

    const msgpack_object event =
        MW_MAP(time, {mw_text("tag"), mw_text(tag)}, {mw_text("data"), data.data});
    if (fits_a_page(event))
        page_add(page, event);
    else
        add_gap(page, time, 1);
    msgpack_unpacked_destroy(&data);
}

/* The router would spell a whole page, and one event that grew too large would bar all the rest. */
static bool read_data(sqlite3_stmt *row, bool typed, msgpack_sbuffer *data)
{
    const msgpack_object_bin bytes = db_bytes(row, 4);

    if (bytes.size > 0 && msgpack_sbuffer_write(data, bytes.ptr, bytes.size) != 0)
        abort();
    return typed || mw_service_spell_plainly(data) == MW_OK;
}

/* False if the row must wait for the next page. */
static bool add_row(struct page *page, sqlite3_stmt *row, const struct range *range)
{
    const size_t page_bytes = MIN(PAGE_BYTES, mw_setting("max_message").via.u64 / 2);
    const msgpack_object_kv time = {mw_text("time"), time_value(sqlite3_column_int64(row, 1))};
    const bool is_gap = sqlite3_column_type(row, 2) == SQLITE_NULL;
    msgpack_sbuffer data = {0};

    if (!is_gap && fnmatch(range->glob, db_text(row, 2), 0) != 0)
        return true;

    const bool readable = !is_gap && read_data(row, range->typed, &data);
    const bool has_room = page->count == 0 || page->bytes.size + data.size <= page_bytes;
    if (has_room && readable)
        add_event(page, time, db_text(row, 2), &data);
    else if (has_room)
        add_gap(page, time, is_gap ? sqlite3_column_int64(row, 3) : 1);
    msgpack_sbuffer_destroy(&data);
    return has_room;
}

/* Moves the range's cursor on. Returns whether there may be more. */
static bool fill_page(struct page *page, struct range *range)
{
    if (range->cursor == 0 && range->since > 0)
        range->cursor = db_number(DB_QUERY("SELECT coalesce((SELECT seq - 1 FROM events"
                                           " WHERE time >= ? ORDER BY time, seq LIMIT 1),"
                                           " (SELECT max(seq) FROM events))",
                                           mw_int(time_ms(range->since))),
                                  0);

    sqlite3_stmt *rows = DB_QUERY(
        "SELECT seq, time, tag, missed, data FROM events WHERE seq > ? AND seq <= ? ORDER BY seq",
        mw_int(range->cursor), mw_int(range->through));
    for (int seen = 0; db_next(rows); seen++) {
        if (seen == ROWS_PER_PAGE || !add_row(page, rows, range))
            return true;
        range->cursor = sqlite3_column_int64(rows, 0);
    }
    return false;
}

static void answer_page(struct mw_request *request, struct range range)
{
    struct page page = {0};

    db_open();

    bool more = fill_page(&page, &range);
    if (db_finish_for(request))
        mw_return(request, MW_MAP({mw_text("events"), page_value(&page)},
                                  {mw_text("cursor"), mw_int(range.cursor)},
                                  {mw_text("more"), mw_bool(more)}));
    page_release(&page);
}

void event_history(struct mw_request *request)
{
    char *glob = NULL;
    double since = 0;
    int64_t cursor = 0, through = NEVER;
    msgpack_object filter;

    if (history_check_kept(request) && lone_map(request, &filter) &&
        READ_OPTIONS(request, filter, TEXT_OPTION(glob), MW_ARG(since), MW_ARG(cursor),
                     MW_ARG(through)))
        answer_page(request, (struct range){glob != NULL ? glob : "*", since, cursor, through,
                                            mw_service_caller_is_typed(request)});
    free(glob);
}
