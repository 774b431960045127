/* ledger.c: read, change and expire job records. Reads go to the stream's leader. Runs in the
 * bridge. */
#include "nats/ledger.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/clock.h"
#include "common/util.h"
#include "common/values.h"
#include "nats/settings.h"
#include "nats/streams.h"
#include "nats/subjects.h"

#define TRIES_MAX 32
#define SWEEP_GAP_MAX_S 300.0

struct operation {
    struct ledger_edit edit; /* with no id, it is a ledger_next */
    char *subject;
    unsigned tries;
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

    (void)snprintf(revision, sizeof(revision), "%" PRId64, operation->job.revision);
    operation->job.changed = wall_ms();
    job_encode(&operation->job, &record);
    jetstream_send(&(struct publication){operation->subject, NULL,
                                         "Nats-Expected-Last-Subject-Sequence", revision,
                                         record.data, record.size},
                   on_written, operation);
    msgpack_sbuffer_destroy(&record);
}

/* JetStream gives the record in base 64, which is also how our JSON spells bytes. */
static bool decode(struct operation *operation, msgpack_object message)
{
    const msgpack_object data = mw_member(message, "data");
    msgpack_object bytes, record;

    if (data.type != MSGPACK_OBJECT_STR)
        return false;

    char *json = formatted("{\"$bytes\":\"%.*s\"}", (int)data.via.str.size, data.via.str.ptr);
    bool decoded = mw_json_to_object(json, strlen(json), operation->zone, &bytes, NULL) &&
                   bytes.type == MSGPACK_OBJECT_BIN &&
                   msgpack_unpack(bytes.via.bin.ptr, bytes.via.bin.size, NULL, operation->zone,
                                  &record) == MSGPACK_UNPACK_SUCCESS &&
                   job_decode(record, &operation->job);
    free(json);
    return decoded;
}

static void on_read(void *context, const struct response *response)
{
    struct operation *operation = context;
    const struct ledger_edit *edit = &operation->edit;
    const msgpack_object message = mw_member(response->body, "message");
    const int64_t revision = integer_of(mw_member(message, "seq"));

    streams_observe(response);
    msgpack_zone_clear(operation->zone);
    operation->job = (struct job){.revision = revision, .zone = operation->zone};
    if (response->trouble != NULL && response->code != JETSTREAM_NO_MESSAGE) {
        finish(operation, response->trouble);
    } else if (revision != 0 && !decode(operation, message)) {
        operation->edit.known_revision = revision + 1;
        if (edit->id == NULL)
            read_record(operation);
        else
            finish(operation, "the job's record is not one that this version can read");
    } else if (revision != 0 && revision < edit->known_revision) {
        read_record(operation);
    } else if (edit->decide != NULL && edit->decide(edit->context, &operation->job)) {
        write_record(operation);
    } else {
        finish(operation, NULL);
    }
}

static void read_record(struct operation *operation)
{
    const msgpack_object subject = mw_text(operation->subject);

    if (operation->edit.id == NULL)
        jetstream_ask("STREAM.MSG.GET", streams.bucket,
                      MW_MAP({mw_text("seq"), mw_int(operation->edit.known_revision)},
                             {mw_text("next_by_subj"), subject}),
                      on_read, operation);
    else if (++operation->tries <= TRIES_MAX)
        jetstream_ask("STREAM.MSG.GET", streams.bucket, MW_MAP({mw_text("last_by_subj"), subject}),
                      on_read, operation);
    else
        finish(operation, "the job's record keeps changing");
}

static void begin(const struct ledger_edit *edit, const char *key)
{
    struct operation *operation = zeroed(sizeof(*operation));

    operation->edit = *edit;
    operation->subject = formatted("%s%s", streams.key_prefix, key);
    operation->zone = must(msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE));
    read_record(operation);
}

void ledger_edit(const struct ledger_edit *edit)
{
    char *key = subject_word(edit->id);

    begin(edit, key);
    free(key);
}

void ledger_next(int64_t revision, ledger_callback *done, void *context)
{
    begin(&(struct ledger_edit){.done = done, .context = context, .known_revision = revision}, ">");
}

bool ledger_fits(const struct job *job, size_t spare)
{
    msgpack_sbuffer record = {0};

    job_encode(job, &record);
    msgpack_sbuffer_destroy(&record);
    /* The time of the change has yet to be set. */
    return record.size + sizeof(job->changed) + spare <= link_max_payload();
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

/* ---- Expiry. The bucket has no max_age, which would take jobs that are still waiting too. ---- */

static struct {
    bool is_under_way;
    double due;
    int64_t revision;
} sweep;

static void on_swept(void *context, const struct job *job, const char *trouble);

/* If it failed, another server was quicker, or the next sweep will try again. */
static void on_deleted(void *context UNUSED, const struct response *response UNUSED)
{
    ledger_next(sweep.revision + 1, on_swept, NULL);
}

/* Deleting by revision spares a record that has changed since it was read. */
static void on_swept(void *context UNUSED, const struct job *job, const char *trouble UNUSED)
{
    if (job == NULL || job->revision == 0 ||
        job->changed > wall_ms() - (int64_t)(settings.job_keep_s * 1000)) {
        sweep.is_under_way = false;
        sweep.due = steady_s() + MIN(settings.job_keep_s, SWEEP_GAP_MAX_S);
        return;
    }
    sweep.revision = job->revision;
    if (job->state < JOB_DONE)
        ledger_next(job->revision + 1, on_swept, NULL);
    else
        jetstream_ask(
            "STREAM.MSG.DELETE", streams.bucket,
            MW_MAP({mw_text("seq"), mw_int(job->revision)}, {mw_text("no_erase"), mw_bool(true)}),
            on_deleted, NULL);
}

void ledger_sweep(void)
{
    if (sweep.due == 0)
        sweep.due = steady_s() + MIN(settings.job_keep_s, SWEEP_GAP_MAX_S);
    if (sweep.is_under_way || steady_s() < sweep.due || !link_is_up() || streams_trouble() != NULL)
        return;
    sweep.is_under_way = true;
    ledger_next(1, on_swept, NULL);
}
