/* history.c: write events down in the order in which the router delivered them, with a row for each
 * gap. That order is the same for every subscriber, so a mark that is fired as an event tells a
 * follower exactly where the history ends and its own subscription takes over. */
#include "services/jobs/sqlite/history.h"

#include <mwpool/service.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "base/text.h"
#include "services/jobs/engine/replies.h"
#include "services/jobs/engine/values.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/retention.h"
#include "services/jobs/sqlite/settings.h"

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

/* An event is kept by the first subscription that it matches. */
struct subscription {
    char *glob;
    uint64_t number;
    uint64_t generation; /* of the settings */
    STAILQ_ENTRY(subscription) link;
};

static STAILQ_HEAD(, subscription) subscriptions = STAILQ_HEAD_INITIALIZER(subscriptions);
static uint64_t generation, marks_subscription;
static STAILQ_HEAD(, entry) entries = STAILQ_HEAD_INITIALIZER(entries);
static struct entry *last_entry;
static size_t unwritten_bytes;
static LIST_HEAD(, mark) marks;
static bool listening, written_listening;
static uint64_t written_opening; /* of the file, at the last commit */

static struct entry *add_entry(void)
{
    last_entry = xcalloc(1, sizeof(*last_entry));
    last_entry->time_ms = job_now_ms();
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
static void note_gap(const struct subscription *subscription, uint64_t missed)
{
    static uint64_t last_number, last_missed;

    if (last_entry != NULL && last_entry->missed > 0 && subscription->number != last_number &&
        missed == last_missed)
        return;
    last_number = subscription->number;
    last_missed = missed;
    add_gap(missed);
}

static const struct subscription *first_match(const char *tag)
{
    const struct subscription *subscription = STAILQ_FIRST(&subscriptions);

    while (subscription != NULL && !text_glob(subscription->glob, tag))
        subscription = STAILQ_NEXT(subscription, link);
    return subscription;
}

static void on_event(void *subscription, const struct mw_event *event)
{
    const char *tag = mw_event_tag(event);
    size_t size = 0;

    if (mw_event_missed(event) > 0) {
        note_gap(subscription, mw_event_missed(event));
        return;
    }
    if (first_match(tag) != subscription || strcmp(tag, MARK_TAG) == 0)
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
    return store_settings.events.size > 0 ||
           refuse(request, MW_NOT_FOUND,
                  "no events are kept: name their tags in the setting jobs.events");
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

    struct mark *mark = xcalloc(1, sizeof(*mark));
    *mark = (struct mark){.request = request, .token = token};
    LIST_INSERT_HEAD(&marks, mark, link);
    mw_on_cancel(request, on_mark_cancelled, mark);
}

/* By this answer the router has the new subscriptions, so no event falls between old and new. */
static void drop_old_subscriptions(void *their_successor, const struct mw_answer *answer UNUSED)
{
    struct subscription *first;

    while ((first = STAILQ_FIRST(&subscriptions)) != NULL &&
           first->generation < *(uint64_t *)their_successor) {
        STAILQ_REMOVE_HEAD(&subscriptions, link);
        (void)mw_unsubscribe(first->number);
        free(first->glob);
        free(first);
    }
    free(their_successor);
}

static bool subscribe(msgpack_object glob)
{
    struct subscription *subscription = xcalloc(1, sizeof(*subscription));

    subscription->glob = xmemdup(string_of(glob).data, string_of(glob).size);
    subscription->generation = generation;
    if (mw_service_subscribe_typed(subscription->glob, on_event, subscription,
                                   &subscription->number) != MW_OK) {
        free(subscription->glob);
        free(subscription);
        return false;
    }
    STAILQ_INSERT_TAIL(&subscriptions, subscription, link);
    return true;
}

bool history_subscribe(void)
{
    const msgpack_object_array globs = store_settings.events;
    const bool has_old = !STAILQ_EMPTY(&subscriptions);

    generation++;
    listening = globs.size > 0;
    if (listening && marks_subscription == 0 &&
        mw_subscribe(MARK_TAG, on_mark, NULL, &marks_subscription) != MW_OK)
        return false;
    for (uint32_t i = 0; i < globs.size; i++)
        if (!subscribe(globs.ptr[i]))
            return false;
    if (!has_old)
        return true;

    void *successor = xmemdup(&generation, sizeof(generation));
    if (mw_call_start(NULL, "pool.health", mw_nil(), NULL, drop_old_subscriptions, successor,
                      NULL) != MW_OK)
        drop_old_subscriptions(successor, NULL);
    return true;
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
        write_gap(entry != NULL ? entry->time_ms : job_now_ms(), MW_MISSED_UNKNOWN);
    if (!has_written || listening != written_listening)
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
        written_listening = listening;
    }
}

void history_end(void)
{
    if (listening) {
        listening = false;
        batch_soon();
    }
}
