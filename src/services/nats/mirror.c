/* mirror.c: subscribe to the events that the listener names, and pass each on once. Runs in the
 * bridge, which the router gives only what the listener's callers may hear. */
#include "services/nats/mirror.h"

#include <mwpool/service.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "services/nats/mirror_queue.h"
#include "services/nats/settings.h"
#include "wire/read.h"

struct glob {
    char *text;
    uint64_t subscription;
    bool is_stale; /* a reload has not named it again */
    struct glob *next;
};

static struct glob *globs;

/* Every subscription that matches hears an event, and all hear a gap; only the first acts. */
static void on_event(void *own_glob, const struct mw_event *event)
{
    for (const struct glob *glob = globs; glob != own_glob; glob = glob->next)
        if (mw_event_missed(event) > 0 || text_glob(glob->text, mw_event_tag(event)))
            return;
    mirror_queue_add(event);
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
