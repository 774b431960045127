/* bucket.c: read and change job records. Reads go to the stream's leader. Runs in the bridge. */
#include "services/jobs/jetstream/bucket.h"

#include <ev.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "services/jobs/jetstream/queue.h"
#include "services/nats/subjects.h"

#define TRIES_MAX 40 /* with their pauses, about as long as JetStream may be silent */

const char bucket_unreadable[] = "its record is not one that this version can read";

struct operation {
    struct bucket_edit edit;
    char *subject;
    unsigned tries;
    ev_timer pause;
    int64_t revision; /* as read, even if that says that the key is deleted */
    struct buf bytes; /* what `record` points to */
    struct record record;
};

static void read_record(struct operation *operation);

static void finish(struct operation *operation, const char *trouble)
{
    operation->edit.done(operation->edit.context, trouble == NULL ? &operation->record : NULL,
                         trouble);
    buf_release(&operation->bytes);
    free(operation->subject);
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

static void on_queued(void *operation, const struct response *response)
{
    char *trouble = NULL;

    streams_observe(response);
    if (response->trouble != NULL)
        trouble = xasprintf("it is stored but may not be in the queue, so call job.retry: %s",
                            response->trouble);
    finish(operation, trouble);
    free(trouble);
}

static void succeed(struct operation *operation)
{
    const struct record *record = &operation->record;

    if (operation->edit.queues && record->revision != 0 && record->job.state == JOB_QUEUED)
        queue_add(record, on_queued, operation);
    else
        finish(operation, NULL);
}

static void on_written(void *context, const struct response *response)
{
    struct operation *operation = context;

    streams_observe(response);
    operation->record.revision = response->place;
    if (response->code == JETSTREAM_WRONG_SEQUENCE || response->code == JETSTREAM_SUBJECT_IN_FLIGHT)
        try_again(operation, response->trouble);
    else if (response->trouble != NULL)
        finish(operation, response->trouble);
    else
        succeed(operation);
}

static void write_record(struct operation *operation)
{
    struct buf bytes = {0};
    char revision[32];

    (void)snprintf(revision, sizeof(revision), "%" PRId64, operation->revision);
    record_encode(&operation->record, &bytes);
    jetstream_send(&(struct publication){.subject = operation->subject,
                                         .header = "Nats-Expected-Last-Subject-Sequence",
                                         .header_text = revision,
                                         .data = bytes.data,
                                         .size = bytes.size},
                   on_written, operation);
    buf_release(&bytes);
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
    operation->record = (struct record){.revision = exists ? revision : 0};
    if (response->trouble != NULL && response->code != JETSTREAM_NO_MESSAGE)
        finish(operation, response->trouble);
    else if (revision != 0 && revision < edit->known_revision)
        try_again(operation, "JetStream gives an earlier state of its record");
    else if (exists && !record_decode(buf_span(&operation->bytes), &operation->record))
        finish(operation, bucket_unreadable);
    else if (edit->change != NULL && edit->change(edit->context, &operation->record))
        write_record(operation);
    else
        succeed(operation);
}

static void read_record(struct operation *operation)
{
    jetstream_ask("STREAM.MSG.GET", streams.bucket,
                  MW_MAP({mw_text("last_by_subj"), mw_text(operation->subject)}), on_read,
                  operation);
}

void bucket_edit(const struct bucket_edit *edit)
{
    struct operation *operation = xcalloc(1, sizeof(*operation));
    char *key = subject_word(edit->id);

    operation->edit = *edit;
    operation->subject = xasprintf("%s%s", streams.key_prefix, key);
    free(key);
    read_record(operation);
}

void bucket_read(const char *id, record_callback *done, void *context)
{
    bucket_edit(&(struct bucket_edit){id, NULL, done, context});
}

void bucket_announce(const char *id)
{
    link_publish(&(struct publication){.subject = streams.notices, .data = id, .size = strlen(id)});
}
