/* history.c: write events down in the order in which the router delivered them, with a row for each
 * gap. That order is the same for every subscriber, so a mark that is fired as an event tells a
 * follower exactly where the history ends and its own subscription takes over. */
#include "history.h"

#include <fnmatch.h>
#include <mwpool/service.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "batch.h"
#include "clock.h"
#include "db.h"
#include "refusal.h"
#include "retention.h"
#include "services/common/util.h"
#include "settings.h"

#define MARK_TAG "mwpool/history/mark"
#define UNWRITTEN_BYTES_MAX (32 * MIB)
#define ENTRY_OVERHEAD_BYTES 256

/* An event, a gap or a mark, not yet on disk. */
struct entry {
    int64_t time_ms;
    struct mw_event *event;
    uint64_t missed;
    struct mw_request *mark;
    int64_t position; /* a mark's: the last row before it */
    STAILQ_ENTRY(entry) link;
};

/* An event.mark whose event has not come round yet. */
struct mark {
    struct mw_request *request;
    const char *token;
    LIST_ENTRY(mark) link;
};

static char **globs; /* up to a NULL */
static STAILQ_HEAD(, entry) entries = STAILQ_HEAD_INITIALIZER(entries);
static struct entry *last_entry;
static size_t unwritten_bytes;
static LIST_HEAD(, mark) marks;
static bool listening;
static uint64_t written_opening; /* of the file, at the last commit */

static struct entry *add_entry(void)
{
    last_entry = zeroed(sizeof(*last_entry));
    last_entry->time_ms = wall_ms();
    STAILQ_INSERT_TAIL(&entries, last_entry, link);
    if (!batch_is_failing()) /* or each event would have all the others tried again */
        batch_soon();
    return last_entry;
}

static void add_gap(uint64_t missed)
{
    struct entry *gap = last_entry != NULL && last_entry->missed > 0 ? last_entry : add_entry();

    gap->missed += MIN(missed, MW_MISSED_UNKNOWN - gap->missed);
}

/* The router reports one gap to each subscription in turn. */
static void note_gap(const char *glob, uint64_t missed)
{
    static const char *last_glob;
    static uint64_t last_missed;

    if (last_entry != NULL && last_entry->missed > 0 && glob != last_glob && missed == last_missed)
        return;
    last_glob = glob;
    last_missed = missed;
    add_gap(missed);
}

static const char *first_match(const char *tag)
{
    char **glob = globs;

    while (*glob != NULL && fnmatch(*glob, tag, 0) != 0)
        glob++;
    return *glob;
}

static void on_event(void *glob, const struct mw_event *event)
{
    const char *tag = mw_event_tag(event);
    size_t size = 0;

    if (mw_event_missed(event) > 0) {
        note_gap(glob, mw_event_missed(event));
        return;
    }
    if (first_match(tag) != glob || strcmp(tag, MARK_TAG) == 0)
        return;
    mw_event_data_bytes(event, &size);

    const bool has_room = unwritten_bytes < UNWRITTEN_BYTES_MAX && retention_could_fit(size);
    struct mw_event *copy = has_room ? mw_event_copy(event) : NULL;
    if (copy == NULL) {
        add_gap(1);
        return;
    }
    unwritten_bytes += size + strlen(tag) + ENTRY_OVERHEAD_BYTES;
    add_entry()->event = copy;
}

static void on_mark_cancelled(void *context, struct mw_request *request)
{
    struct mark *mark = context;

    LIST_REMOVE(mark, link);
    free(mark);
    refuse(request, MW_CANCELLED, "the mark did not come round");
}

static void on_mark(void *context UNUSED, const struct mw_event *event)
{
    const msgpack_object *token = mw_event_data(event);
    struct mark *mark;

    LIST_FOREACH (mark, &marks, link)
        if (token != NULL && msgpack_object_equal(*token, mw_text(mark->token)))
            break;
    if (mark == NULL)
        return;
    mw_on_cancel(mark->request, NULL, NULL);
    add_entry()->mark = mark->request;
    LIST_REMOVE(mark, link);
    free(mark);
}

bool history_check_kept(struct mw_request *request)
{
    if (globs[0] == NULL)
        refuse(request, MW_NOT_FOUND,
               "no events are kept: name their tags in the setting jobs.events");
    return globs[0] != NULL;
}

void event_mark(struct mw_request *request)
{
    const char *token = NULL;

    if (!MW_ARGS(request, MW_ARG(token)) || !history_check_kept(request))
        return;

    enum mw_code code = mw_fire(MARK_TAG, mw_text(token));
    if (code != MW_OK) {
        refuse(request, code, "%s", mw_last_error());
        return;
    }

    struct mark *mark = zeroed(sizeof(*mark));
    *mark = (struct mark){.request = request, .token = token};
    LIST_INSERT_HEAD(&marks, mark, link);
    mw_on_cancel(request, on_mark_cancelled, mark);
}

bool history_open(void)
{
    const msgpack_object_array kept = settings.events;

    globs = zeroed((kept.size + 1) * sizeof(*globs));
    listening = kept.size > 0;

    bool ok = !listening || mw_subscribe(MARK_TAG, on_mark, NULL, NULL) == MW_OK;
    for (uint32_t i = 0; ok && i < kept.size; i++) {
        globs[i] = copy_bytes(kept.ptr[i].via.str.ptr, kept.ptr[i].via.str.size);
        ok = mw_service_subscribe_typed(globs[i], on_event, globs[i], NULL) == MW_OK;
    }
    if (!ok)
        mw_boot_error("cannot subscribe to jobs.events: %s", mw_last_error());
    return ok;
}

static void write_gap(int64_t time_ms, uint64_t missed)
{
    DB_RUN("INSERT INTO events (time, missed) VALUES (?, ?)", mw_int(time_ms),
           missed <= INT64_MAX ? mw_int((int64_t)missed) : mw_nil());
}

static void write_entry(struct entry *entry)
{
    size_t size = 0;

    if (entry->event != NULL) {
        const void *data = mw_event_data_bytes(entry->event, &size);

        DB_RUN("INSERT INTO events (time, tag, data) VALUES (?, ?, ?)", mw_int(entry->time_ms),
               mw_text(mw_event_tag(entry->event)), mw_bytes(data, size));
    } else if (entry->missed > 0) {
        write_gap(entry->time_ms, entry->missed);
    } else {
        entry->position = db_number(db_query("SELECT max(seq) FROM events", NULL, 0), 0);
    }
}

void history_write(void)
{
    const bool has_written = written_opening == db_opening();
    struct entry *entry = STAILQ_FIRST(&entries);

    if (!has_written && db_number(db_query("SELECT listening FROM history", NULL, 0), 0) != 0)
        write_gap(entry != NULL ? entry->time_ms : wall_ms(), MW_MISSED_UNKNOWN);
    if (!has_written || !listening)
        DB_RUN("UPDATE history SET listening = ?1 WHERE listening != ?1", mw_int(listening));
    STAILQ_FOREACH (entry, &entries, link)
        write_entry(entry);
}

static void forget_entries(void)
{
    struct entry *entry;

    while ((entry = STAILQ_FIRST(&entries)) != NULL) {
        STAILQ_REMOVE_HEAD(&entries, link);
        mw_event_free(entry->event);
        free(entry);
    }
    last_entry = NULL;
    unwritten_bytes = 0;
}

void history_settle(bool committed)
{
    struct entry *entry;

    STAILQ_FOREACH (entry, &entries, link) {
        if (entry->mark != NULL && committed)
            mw_return(entry->mark, mw_int(entry->position));
        else if (entry->mark != NULL)
            refuse(entry->mark, MW_UNAVAILABLE, "%s", db_trouble());
        entry->mark = NULL;
    }
    if (committed) {
        forget_entries();
        written_opening = db_opening();
    }
}

void history_end(void)
{
    if (listening) {
        listening = false;
        batch_soon();
    }
}
