/* ledger.c: read and change job records. Reads go to the stream's leader. Runs in the bridge. */
#include "services/jobs/jetstream/ledger.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/common/util.h"
#include "services/common/values.h"
#include "services/jobs/jetstream/streams.h"
#include "services/nats/subjects.h"

#define TRIES_MAX 32

const char ledger_unreadable[] = "its record is not one that this version can read";

struct operation {
    struct ledger_edit edit;
    char *subject;
    unsigned tries;
    int64_t revision;   /* as read, even if that says that the key is deleted */
    msgpack_zone *zone; /* holds what `job` points to */
    struct job job;
};

static void read_record(struct operation *operation);

static void finish(struct operation *operation, const char *trouble)
{
    operation->edit.done(operation->edit.context, trouble == NULL ? &operation->job : NULL,
                         trouble);
    msgpack_zone_free(operation->zone);
    free(operation->subject);
    free(operation);
}

static void on_written(void *context, const struct response *response)
{
    struct operation *operation = context;

    streams_observe(response);
    operation->job.revision = integer_of(mw_member(response->body, "seq"));
    if (response->code == JETSTREAM_WRONG_SEQUENCE)
        read_record(operation);
    else
        finish(operation, response->trouble);
}

static void write_record(struct operation *operation)
{
    msgpack_sbuffer record = {0};
    char revision[32];

    (void)snprintf(revision, sizeof(revision), "%" PRId64, operation->revision);
    job_encode(&operation->job, &record);
    jetstream_send(&(struct publication){operation->subject, NULL,
                                         "Nats-Expected-Last-Subject-Sequence", revision,
                                         record.data, record.size},
                   on_written, operation);
    msgpack_sbuffer_destroy(&record);
}

static void on_read(void *context, const struct response *response)
{
    struct operation *operation = context;
    const struct ledger_edit *edit = &operation->edit;
    const msgpack_object message = mw_member(response->body, "message");
    const int64_t revision = integer_of(mw_member(message, "seq"));
    /* To delete a key, NATS's own tools store a message with no data. */
    const bool exists = mw_member(message, "data").type == MSGPACK_OBJECT_STR;

    streams_observe(response);
    msgpack_zone_clear(operation->zone);
    operation->revision = revision;
    operation->job = (struct job){.revision = exists ? revision : 0, .zone = operation->zone};
    if (response->trouble != NULL && response->code != JETSTREAM_NO_MESSAGE)
        finish(operation, response->trouble);
    else if (revision != 0 && revision < edit->known_revision)
        read_record(operation);
    else if (exists && !job_decode(jetstream_value(message, operation->zone), &operation->job))
        finish(operation, ledger_unreadable);
    else if (edit->decide != NULL && edit->decide(edit->context, &operation->job))
        write_record(operation);
    else
        finish(operation, NULL);
}

static void read_record(struct operation *operation)
{
    if (++operation->tries <= TRIES_MAX)
        jetstream_ask("STREAM.MSG.GET", streams.bucket,
                      MW_MAP({mw_text("last_by_subj"), mw_text(operation->subject)}), on_read,
                      operation);
    else
        finish(operation, "the job's record keeps changing");
}

void ledger_edit(const struct ledger_edit *edit)
{
    struct operation *operation = zeroed(sizeof(*operation));
    char *key = subject_word(edit->id);

    operation->edit = *edit;
    operation->subject = formatted("%s%s", streams.key_prefix, key);
    operation->zone = must(msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE));
    free(key);
    read_record(operation);
}

void ledger_read(const char *id, ledger_callback *done, void *context)
{
    ledger_edit(&(struct ledger_edit){id, NULL, done, context});
}

bool ledger_fits(const struct job *job, size_t spare)
{
    msgpack_sbuffer record = {0};

    job_encode(job, &record);
    msgpack_sbuffer_destroy(&record);
    return record.size + spare <= link_max_payload();
}

void ledger_announce(const char *id)
{
    link_publish(&(struct publication){.subject = streams.notices, .data = id, .size = strlen(id)});
}

void ledger_announce_end(const char *id, const struct job *job)
{
    const char *state = job_state_name(job->state);
    char *tag = formatted("mwpool/job/%s", state);

    (void)mw_fire(tag, MW_MAP({mw_text("id"), job->id}, {mw_text("method"), job->method},
                              {mw_text("state"), mw_text(state)},
                              {mw_text("attempts"), mw_int(job->attempts)}));
    free(tag);
    ledger_announce(id);
}
