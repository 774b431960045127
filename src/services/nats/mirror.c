/* mirror.c: publish each chosen event as {"tag": ..., "data": ...}, and each gap as
 * {"missed": COUNT}. The JSON has the plain spelling of typed values, and a header has the data as
 * it was fired. Runs in the bridge. */
#include "services/nats/mirror.h"

#include <inttypes.h>
#include <mwpool/service.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "services/nats/link.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"
#include "wire/base64.h"
#include "wire/json_stream.h"
#include "wire/plain.h"
#include "wire/read.h"
#include "wire/typed.h"

struct glob {
    char *text;
    uint64_t subscription;
    bool is_stale; /* a reload has not named it again */
    struct glob *next;
};

static struct glob *globs;
static uint64_t missed;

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
    publish("mwpool/missed", &json, NULL);
    missed = 0;
}

/* Converts no more than could be sent. */
static bool write_json(struct buf *json, const char *tag, struct span data)
{
    struct json_writer writer = {data, MW_JSON_COMPACT};

    buf_printf(json, "{\"tag\":");
    text_quote(json, span_of(tag));
    buf_printf(json, ",\"data\":");

    const int outcome = json_writer_next(&writer, json, link_max_payload());
    buf_printf(json, "}");
    return link_fits(json->size) && outcome == 0 && !json->failed;
}

static const char *write_header(struct buf *header, struct span data, size_t json_size)
{
    buf_printf(header, "{\"$bytes\":\"");
    base64_encode(header, data);
    buf_printf(header, "\"}");
    return !header->failed && link_fits(json_size + header->size) ? buf_text(header) : "missed";
}

static bool publish_event(const char *tag, struct span data)
{
    const bool is_typed = typed_is_in(data);
    struct buf plain = {0}, json = {0}, header = {0};
    const bool fits =
        (!is_typed || plain_spell(&plain, data, 1, link_max_payload()).code == MW_OK) &&
        write_json(&json, tag, is_typed ? buf_span(&plain) : data);

    if (fits)
        publish(tag, &json, is_typed ? write_header(&header, data, json.size) : NULL);
    buf_release(&header);
    buf_release(&json);
    buf_release(&plain);
    return fits;
}

/* Every subscription that matches hears an event, and all hear a gap; only the first acts. */
static void on_event(void *own_glob, const struct mw_event *event)
{
    struct span data = {0};

    for (const struct glob *glob = globs; glob != own_glob; glob = glob->next)
        if (mw_event_missed(event) > 0 || text_glob(glob->text, mw_event_tag(event)))
            return;
    data.data = mw_event_data_bytes(event, &data.size);
    if (mw_event_missed(event) > 0)
        missed += mw_event_missed(event);
    else if (!link_is_up() || !publish_event(mw_event_tag(event), data))
        missed++;
    mirror_report_gap();
}

static bool keep_or_add(struct span text)
{
    struct glob **place = &globs;

    while (*place != NULL && !span_is(text, (*place)->text))
        place = &(*place)->next;
    if (*place == NULL) {
        *place = xcalloc(1, sizeof(**place));
        (*place)->text = xmemdup(text.data, text.size);
    }

    struct glob *glob = *place;
    glob->is_stale = false;
    return glob->subscription != 0 ||
           mw_service_subscribe_typed(glob->text, on_event, glob, &glob->subscription) == MW_OK;
}

bool mirror_update(void)
{
    struct span list = items_of(member_value(buf_span(&settings.encoded), "events")), text;
    bool ok = true;

    for (struct glob *glob = globs; glob != NULL; glob = glob->next)
        glob->is_stale = true;
    while (read_str(&list, &text))
        ok &= keep_or_add(text);
    for (struct glob **place = &globs, *glob; (glob = *place) != NULL;) {
        if (!glob->is_stale && glob->subscription != 0) {
            place = &glob->next;
            continue;
        }
        if (glob->subscription != 0)
            (void)mw_unsubscribe(glob->subscription);
        *place = glob->next;
        free(glob->text);
        free(glob);
    }
    return ok;
}
