/* bucket.c: read and change job records. Reads go to the stream's leader. Runs in the bridge. */
#include "services/jobs/jetstream/bucket.h"

#include <ev.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "services/jobs/jetstream/deadlines.h"
#include "services/jobs/jetstream/inspection.h"
#include "services/jobs/jetstream/queue.h"
#include "services/jobs/jetstream/room.h"
#include "services/nats/subjects.h"

#define TRIES_MAX 40 /* with their pauses, about as long as JetStream may be silent */

const char bucket_full[] = "JetStream has no room for it";
const char bucket_unreadable[] = "its record is not one that this version can read";

struct operation {
    struct bucket_edit edit;
    char *subject;
    unsigned tries;
    ev_timer pause;
    int64_t revision; /* as read, even if that says that the key is deleted */
    struct buf bytes; /* what `record` points to */
    struct record record;
    bool is_new;           /* there was no such job */
    bool may_have_written; /* whatever the responses say */
    size_t written_size;
    LIST_ENTRY(operation) entry;
};

/* Their owner. The loop's timers are none, since a bridge may close during a pause. */
static LIST_HEAD(, operation) operations = LIST_HEAD_INITIALIZER(operations);

static void read_record(struct operation *operation);

static void finish(struct operation *operation, const char *trouble)
{
    operation->edit.done(operation->edit.context, trouble == NULL ? &operation->record : NULL,
                         trouble);
    buf_release(&operation->bytes);
    free(operation->subject);
    LIST_REMOVE(operation, entry);
    free(operation);
}

static void on_pause_end(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    read_record(CONTAINER_OF(timer, struct operation, pause));
}

/* A cluster refuses at once, but takes a while to store what is in the way. */
static void try_again(struct operation *operation, const char *obstacle)
{
    if (operation->tries == TRIES_MAX) {
        finish(operation, obstacle);
        return;
    }
    ev_timer_init(&operation->pause, on_pause_end,
                  clock_seconds(jetstream_pause_ns(operation->tries++)), 0);
    ev_timer_start(mw_loop(), &operation->pause);
}

static void fail_unqueued(struct operation *operation, const char *cause)
{
    char *trouble =
        xasprintf("it is stored but may not be in the queue, so call job.retry: %s", cause);

    finish(operation, trouble);
    free(trouble);
}

static void on_withdrawn(void *operation, const struct response *response)
{
    if (jetstream_has_removed(response))
        finish(operation, bucket_full);
    else
        fail_unqueued(operation, bucket_full);
}

static void on_queued(void *context, const struct response *response)
{
    struct operation *operation = context;
    const struct record *record = &operation->record;

    streams_observe(response);
    room_end_write(STREAM_QUEUE, entry_size(record->job.id), response);
    if (response->trouble == NULL)
        finish(operation, NULL);
    else if (operation->is_new && room_met_any_limit(response))
        bucket_remove(record->job.id, record->revision, on_withdrawn, operation);
    else if (room_met_stream_limit(response))
        try_again(operation, response->trouble);
    else
        fail_unqueued(operation, response->trouble);
}

static bool needs_entry(const struct operation *operation)
{
    return operation->edit.queues && operation->record.job.state == JOB_QUEUED;
}

static void on_written(void *context, const struct response *response)
{
    struct operation *operation = context;

    streams_observe(response);
    room_end_write(STREAM_BUCKET, operation->written_size, response);
    operation->record.revision = response->place;
    operation->may_have_written |= response->is_one_of_several;
    if (response->code == JETSTREAM_WRONG_SEQUENCE ||
        response->code == JETSTREAM_SUBJECT_IN_FLIGHT ||
        (!operation->is_new && room_met_stream_limit(response))) {
        try_again(operation, response->trouble);
    } else if (operation->is_new && !operation->may_have_written && room_met_any_limit(response)) {
        finish(operation, bucket_full);
    } else if (response->trouble != NULL || !needs_entry(operation)) {
        finish(operation, response->trouble);
    } else {
        room_begin_write(STREAM_QUEUE, entry_size(operation->record.job.id));
        queue_add(&operation->record, on_queued, operation);
    }
}

/* A new job has been admitted instead. */
static bool has_room(const struct operation *operation, size_t size)
{
    return operation->is_new || (room_make(STREAM_BUCKET, size) &&
                                 (!needs_entry(operation) ||
                                  room_make(STREAM_QUEUE, entry_size(operation->record.job.id))));
}

static void write_record(struct operation *operation)
{
    struct buf bytes = {0};
    char revision[32];

    (void)snprintf(revision, sizeof(revision), "%" PRId64, operation->revision);
    deadlines_note(&operation->record);
    record_encode(&operation->record, &bytes);
    if (has_room(operation, bytes.size)) {
        operation->written_size = bytes.size;
        room_begin_write(STREAM_BUCKET, bytes.size);
        jetstream_send(&(struct publication){.subject = operation->subject,
                                             .header = "Nats-Expected-Last-Subject-Sequence",
                                             .header_text = revision,
                                             .data = bytes.data,
                                             .size = bytes.size},
                       on_written, operation);
    } else {
        try_again(operation, "a stream is at its limit, which cannot be lifted");
    }
    buf_release(&bytes);
}

static bool decode(struct operation *operation)
{
    if (!record_decode(buf_span(&operation->bytes), &operation->record))
        return false;
    deadlines_follow_steps(&operation->record);
    return true;
}

static void on_read(void *context, const struct response *response)
{
    struct operation *operation = context;
    const struct bucket_edit *edit = &operation->edit;
    const int64_t revision = jetstream_take_message(response, &operation->bytes);
    /* To delete a key, NATS's own tools store a message with no data. */
    const bool exists = operation->bytes.size > 0;

    streams_observe(response);
    operation->revision = revision;
    operation->is_new = !exists;
    operation->record = (struct record){.revision = exists ? revision : 0};
    if (response->trouble != NULL && response->code != JETSTREAM_NO_MESSAGE)
        finish(operation, response->trouble);
    else if (revision != 0 && revision < edit->known_revision)
        try_again(operation, "JetStream gives an earlier state of its record");
    else if (exists && !decode(operation))
        finish(operation, bucket_unreadable);
    else if ((edit->change != NULL && edit->change(edit->context, &operation->record)) ||
             (exists && needs_entry(operation)))
        write_record(operation);
    else
        finish(operation, NULL);
}

static void read_record(struct operation *operation)
{
    jetstream_ask("STREAM.MSG.GET", streams.bucket,
                  MW_MAP({mw_text("last_by_subj"), mw_text(operation->subject)}), on_read,
                  operation);
}

static char *subject_of(const char *id)
{
    char *key = subject_word(id);
    char *subject = xasprintf("%s%s", streams.key_prefix, key);

    free(key);
    return subject;
}

void bucket_edit(const struct bucket_edit *edit)
{
    struct operation *operation = xcalloc(1, sizeof(*operation));

    LIST_INSERT_HEAD(&operations, operation, entry);
    operation->edit = *edit;
    operation->subject = subject_of(edit->id);
    read_record(operation);
}

/* NATS's key-value API makes its buckets with deny_delete. A purge costs the server more. */
void bucket_remove(const char *id, int64_t revision, response_callback *callback, void *context)
{
    char *subject = subject_of(id);

    if (findings.configs[STREAM_BUCKET].denies_delete)
        jetstream_purge(streams.bucket, subject, revision, callback, context);
    else
        jetstream_delete(streams.bucket, revision, callback, context);
    free(subject);
}

void bucket_read(const char *id, record_callback *done, void *context)
{
    bucket_edit(&(struct bucket_edit){id, NULL, done, context});
}

void bucket_announce(const char *id)
{
    link_publish(&(struct publication){.subject = streams.notices, .data = id, .size = strlen(id)});
}
