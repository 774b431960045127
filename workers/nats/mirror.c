/* mirror.c: publish each chosen event as {"tag": ..., "data": ...}, and each gap as
 * {"missed": COUNT}. Runs in the bridge. */
#include "nats/mirror.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/util.h"
#include "nats/link.h"
#include "nats/protocol.h"
#include "nats/settings.h"

static uint64_t missed;

/* Slashes become dots, and what would mean something else in a subject becomes '_'. */
static char *subject_for(const char *tag)
{
    char *subject = formatted("%s" EVENTS_SUFFIX ".%s", settings.prefix, tag);

    for (char *at = subject + strlen(subject) - strlen(tag); *at != '\0'; at++) {
        if (*at == '/' || *at == '.')
            *at = at[-1] == '.' || at[1] == '\0' ? '_' : '.';
        else if ((unsigned char)*at <= ' ' || *at == '*' || *at == '>')
            *at = '_';
    }
    return subject;
}

static bool publish(const char *tag, const char *json)
{
    if (!link_is_up() || strlen(json) > link_max_payload())
        return false;

    char *subject = subject_for(tag);
    link_publish(&(struct publication){.subject = subject, .data = json, .size = strlen(json)});
    free(subject);
    return true;
}

void mirror_report_gap(void)
{
    if (missed == 0)
        return;

    char *json = formatted("{\"missed\":%" PRIu64 "}", missed);
    if (publish("mwpool/missed", json))
        missed = 0;
    free(json);
}

static bool publish_event(const struct mw_event *event)
{
    const msgpack_object tag = mw_text(mw_event_tag(event));
    size_t size = 0;
    const void *data = mw_event_data_bytes(event, &size);
    char *tag_json = must(mw_json_from_object(&tag, 0));
    char *data_json = must(mw_json_from_msgpack(data, size, MW_JSON_COMPACT));
    char *json = formatted("{\"tag\":%s,\"data\":%s}", tag_json, data_json);
    bool published = publish(mw_event_tag(event), json);

    free(json);
    free(data_json);
    free(tag_json);
    return published;
}

/* Every subscription that matches hears an event, and all hear a gap; only the first acts. */
static void on_event(void *own_glob, const struct mw_event *event)
{
    for (char **glob = settings.events; *glob != own_glob; glob++)
        if (mw_event_missed(event) > 0 || fnmatch(*glob, mw_event_tag(event), 0) == 0)
            return;
    if (mw_event_missed(event) > 0)
        missed += mw_event_missed(event);
    else if (!publish_event(event))
        missed++;
    mirror_report_gap();
}

bool mirror_open(void)
{
    for (char **glob = settings.events; *glob != NULL; glob++) {
        if (mw_subscribe(*glob, on_event, *glob, NULL) != MW_OK) {
            mw_boot_error("cannot subscribe to %s: %s", *glob, mw_last_error());
            return false;
        }
    }
    return true;
}
