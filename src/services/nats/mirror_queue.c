/* mirror_queue.c: publish each event as {"tag": ..., "data": ...}, and each gap as
 * {"missed": COUNT}. The JSON has the plain spelling of typed values, and a header has the data as
 * it was fired. Runs in the bridge. */
#include "services/nats/mirror_queue.h"

#include <errno.h>
#include <ev.h>
#include <inttypes.h>
#include <mwpool/worker.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "base/text.h"
#include "services/common/body.h"
#include "services/nats/link.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"
#include "wire/answer.h"
#include "wire/base64.h"
#include "wire/plain.h"
#include "wire/typed.h"

#define WAITING_BYTES_MAX (8 * MIB) /* and then one more event */
#define EVENT_OVERHEAD_BYTES 128
#define LOOP_TURN_BYTES (256 * KIB)
#define GAP_TAG "mwpool/missed"

struct waiting {
    struct mw_event *event;
    uint64_t missed_after;
    TAILQ_ENTRY(waiting) entry;
};

static TAILQ_HEAD(waiting_list, waiting) queue = TAILQ_HEAD_INITIALIZER(queue);
static size_t waiting_bytes;
static uint64_t missed; /* ahead of all that waits */
static ev_idle converter;

/* Of the first that waits. It has begun if `json` is not empty. */
static struct {
    bool is_typed;
    struct buf plain, json;
    struct json_writer writer;
} first;

/* Slashes become dots, and what would mean something else in a subject becomes '_'. */
static char *subject_for(const char *tag)
{
    char *subject = xasprintf("%s" EVENTS_SUFFIX ".%s", settings.prefix, tag);

    for (char *at = subject + strlen(subject) - strlen(tag); *at != '\0'; at++) {
        if (*at == '/' || *at == '.')
            *at = at[-1] == '.' || at[1] == '\0' ? '_' : '.';
        else if ((unsigned char)*at <= ' ' || *at == '*' || *at == '>')
            *at = '_';
    }
    return subject;
}

static void on_too_large(const struct publication *what UNUSED)
{
    missed++;
    mirror_report_gap();
}

/* Empties `json`. `typed` is the text of that header, or NULL. */
static void publish(const char *tag, struct buf *json, const char *typed)
{
    char *subject = subject_for(tag);

    link_publish_buffer(&(struct publication){subject, NULL, typed != NULL ? HEADER_TYPED : NULL,
                                              typed, .on_too_large = on_too_large},
                        json);
    free(subject);
}

void mirror_report_gap(void)
{
    struct buf json = {0};

    if (missed == 0 || !link_is_up())
        return;
    buf_printf(&json, "{\"missed\":%" PRIu64 "}", missed);
    publish(GAP_TAG, &json, NULL);
    missed = 0;
}

static const char *write_header(struct buf *header, struct span data, size_t json_size)
{
    buf_printf(header, "{\"$bytes\":\"");
    base64_encode(header, data);
    buf_printf(header, "\"}");
    return !header->failed && link_fits(json_size + header->size) ? buf_text(header) : "missed";
}

/* False if it has no plain spelling that could be sent. */
static bool begin_json(const char *tag, struct span data)
{
    first.is_typed = typed_is_in(data);
    if (first.is_typed && plain_spell(&first.plain, data, 1, link_max_payload()).code != MW_OK)
        return false;
    first.writer =
        (struct json_writer){first.is_typed ? buf_span(&first.plain) : data, MW_JSON_COMPACT};
    buf_printf(&first.json, "{\"tag\":");
    text_quote(&first.json, span_of(tag));
    buf_printf(&first.json, ",\"data\":");
    return true;
}

/* Converts no more than could be sent. Returns as json_writer_next does, or EMSGSIZE. */
static int write_piece(const char *tag, struct span data)
{
    if (first.json.size == 0 && !begin_json(tag, data))
        return EMSGSIZE;

    const int outcome = json_writer_next(&first.writer, &first.json, BODY_PIECE_BYTES);
    if (outcome == 0)
        buf_printf(&first.json, "}");
    return !first.json.failed && link_fits(first.json.size) ? outcome : EMSGSIZE;
}

static void publish_first(const char *tag, struct span data, int outcome)
{
    struct buf header = {0};

    if (!link_is_up() || (outcome != 0 && outcome != ERANGE)) {
        missed++;
        return;
    }
    mirror_report_gap();
    if (outcome == ERANGE) {
        buf_clear(&first.json);
        buf_printf(&first.json, "{\"missed\":1");
        json_explain_gap(&first.json, span_of(tag), first.writer.why, MW_JSON_COMPACT);
        buf_printf(&first.json, "}");
        publish(GAP_TAG, &first.json, NULL);
        return;
    }
    publish(tag, &first.json, first.is_typed ? write_header(&header, data, first.json.size) : NULL);
    buf_release(&header);
}

static size_t size_of(const struct mw_event *event)
{
    return strlen(mw_event_tag(event)) + event_data_span(event).size + EVENT_OVERHEAD_BYTES;
}

/* Returns about how many bytes it has worked through. */
static size_t advance(void)
{
    struct waiting *waiting = TAILQ_FIRST(&queue);
    const char *tag = mw_event_tag(waiting->event);
    const int outcome = write_piece(tag, event_data_span(waiting->event));
    const size_t work = EVENT_OVERHEAD_BYTES + MAX(first.json.size, size_of(waiting->event));

    if (outcome == EAGAIN)
        return BODY_PIECE_BYTES;
    publish_first(tag, event_data_span(waiting->event), outcome);
    json_writer_release(&first.writer);
    buf_release(&first.json);
    buf_release(&first.plain);
    missed += waiting->missed_after;
    mirror_report_gap();
    TAILQ_REMOVE(&queue, waiting, entry);
    waiting_bytes -= size_of(waiting->event);
    mw_event_free(waiting->event);
    free(waiting);
    return work;
}

static void convert(struct ev_loop *loop, ev_idle *watcher, int events UNUSED)
{
    for (size_t work = 0; work < LOOP_TURN_BYTES && !TAILQ_EMPTY(&queue);)
        work += advance();
    if (TAILQ_EMPTY(&queue))
        ev_idle_stop(loop, watcher);
}

static void note_gap(uint64_t count)
{
    struct waiting *last = TAILQ_LAST(&queue, waiting_list);

    *(last != NULL ? &last->missed_after : &missed) += count;
    mirror_report_gap();
}

void mirror_queue_add(const struct mw_event *event)
{
    const bool fits = mw_event_missed(event) == 0 && waiting_bytes < WAITING_BYTES_MAX;
    struct mw_event *copy = fits && link_is_up() ? mw_event_copy(event) : NULL;

    if (copy == NULL) {
        note_gap(MAX(mw_event_missed(event), 1));
        return;
    }
    struct waiting *waiting = xmalloc(sizeof(*waiting));
    *waiting = (struct waiting){copy};
    TAILQ_INSERT_TAIL(&queue, waiting, entry);
    waiting_bytes += size_of(copy);
    if (ev_is_active(&converter))
        return;
    ev_idle_init(&converter, convert);
    ev_set_priority(&converter, EV_MAXPRI);
    ev_idle_start(mw_loop(), &converter);
}

void mirror_queue_flush(void)
{
    while (!TAILQ_EMPTY(&queue))
        (void)advance();
    ev_idle_stop(mw_loop(), &converter);
}
