/* index.c: add, find and remove the index's entries. Runs in the bridge. */
#include "services/jobs/jetstream/index.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "services/jobs/engine/values.h"
#include "services/jobs/jetstream/inspection.h"
#include "services/jobs/jetstream/record.h"
#include "services/jobs/jetstream/streams.h"

/* JetStream reads only forwards. So a search backwards takes ever longer strides until it finds an
 * entry, and then halves what lies between that and `end`. */
struct search {
    index_callback *done;
    void *context;
    struct index_entry found;
    int64_t end;    /* what is sought lies before this */
    int64_t from;   /* where the read that is under way begins */
    int64_t stride; /* 0 in a search forwards */
};

void index_add(const struct job *job, response_callback *callback, void *context)
{
    struct buf entry = {0};

    entry_encode(&entry, job->id, "submitted", job->submitted);
    jetstream_send(&(struct publication){streams.entries, .data = entry.data, .size = entry.size},
                   callback, context);
    buf_release(&entry);
}

static void finish(struct search *search, const char *trouble)
{
    search->done(search->context, trouble == NULL ? &search->found : NULL, trouble);
    free(search);
}

static void take_entry(struct index_entry *entry, int64_t place, struct span bytes)
{
    entry->place = place;
    if (entry_decode(bytes, entry->id, "submitted", &entry->submitted) != FORMAT_VERSION)
        *entry = (struct index_entry){place};
}

static void narrow(struct search *search);

static void on_read(void *context, const struct response *response)
{
    struct search *search = context;
    struct buf bytes = {0};

    streams_observe(response);
    if (response->trouble != NULL && response->code != JETSTREAM_NO_MESSAGE) {
        finish(search, response->trouble);
        return;
    }

    const int64_t place = jetstream_take_message(response, &bytes);
    if (place >= search->from && place < search->end)
        take_entry(&search->found, place, buf_span(&bytes));
    else
        search->end = search->from;
    buf_release(&bytes);
    if (search->stride == 0)
        finish(search, NULL);
    else
        narrow(search);
}

static void read_from(struct search *search, int64_t place)
{
    search->from = place;
    jetstream_read_from(streams.index, ">", place, on_read, search);
}

static void narrow(struct search *search)
{
    const int64_t between = search->end - search->found.place - 1;

    if (between <= 0) {
        finish(search, NULL);
    } else if (search->found.place != 0) {
        read_from(search, search->found.place + 1 + between / 2);
    } else {
        const int64_t stride = MIN(search->stride, between);

        search->stride = MIN(stride, INT64_MAX / 2) * 2;
        read_from(search, search->end - stride);
    }
}

static struct search *search_create(index_callback *done, void *context)
{
    struct search *search = xcalloc(1, sizeof(*search));

    *search = (struct search){done, context, .end = NEVER};
    return search;
}

void index_after(int64_t place, index_callback *done, void *context)
{
    read_from(search_create(done, context), place + 1);
}

static void on_described(void *context, const struct response *response)
{
    struct search *search = context;

    streams_observe(response);
    search->end = count_of(mw_member(mw_member(response->body, "state"), "last_seq")) + 1;
    if (response->trouble != NULL)
        finish(search, response->trouble);
    else
        narrow(search);
}

void index_before(int64_t place, index_callback *done, void *context)
{
    struct search *search = search_create(done, context);

    search->end = place;
    search->stride = 1;
    if (place == NEVER)
        jetstream_ask("STREAM.INFO", streams.index, mw_map(NULL, 0), on_described, search);
    else
        narrow(search);
}

static void on_removed(void *context UNUSED, const struct response *response UNUSED)
{
}

/* All entries have one subject, so a purge can take them only from the start. */
void index_remove(int64_t place, bool is_oldest)
{
    if (!findings.configs[STREAM_INDEX].denies_delete)
        jetstream_delete(streams.index, place, on_removed, NULL);
    else if (is_oldest)
        jetstream_purge(streams.index, streams.entries, place, on_removed, NULL);
}
