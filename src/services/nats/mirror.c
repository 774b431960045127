/* mirror.c: publish each chosen event as {"tag": ..., "data": ...}, and each gap as
 * {"missed": COUNT}. The JSON has the plain spelling of typed values, and a header has the data as
 * it was fired. Runs in the bridge. */
#include "services/nats/mirror.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#include "services/common/util.h"
#include "services/nats/link.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"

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

/* `typed` is the text of that header, or NULL. */
static bool publish(const char *tag, const char *json, const char *typed)
{
    if (!link_is_up() || strlen(json) > link_max_payload())
        return false;

    char *subject = subject_for(tag);
    const bool fits = typed == NULL || strlen(json) + strlen(typed) <= link_max_payload();
    link_publish(&(struct publication){
        .subject = subject,
        .header = typed != NULL ? HEADER_TYPED : NULL,
        .header_text = fits ? typed : "missed",
        .data = json,
        .size = strlen(json),
    });
    free(subject);
    return true;
}

void mirror_report_gap(void)
{
    if (missed == 0)
        return;

    char *json = formatted("{\"missed\":%" PRIu64 "}", missed);
    if (publish("mwpool/missed", json, NULL))
        missed = 0;
    free(json);
}

static bool publish_data(const char *name, const void *data, size_t size, const char *typed)
{
    const msgpack_object tag = mw_text(name);
    char *tag_json = must(mw_json_from_object(&tag, 0));
    char *data_json = must(mw_json_from_msgpack(data, size, MW_JSON_COMPACT));
    char *json = formatted("{\"tag\":%s,\"data\":%s}", tag_json, data_json);
    bool published = publish(name, json, typed);

    free(json);
    free(data_json);
    free(tag_json);
    return published;
}

static bool publish_typed(const char *tag, const void *data, size_t size)
{
    const msgpack_object as_fired = mw_bytes(data, size);
    msgpack_sbuffer plain = {.size = size, .data = copy_bytes(data, size), .alloc = size};
    bool published = false;

    if (mw_service_spell_plainly(&plain) == MW_OK && plain.size <= link_max_payload()) {
        char *typed = must(mw_json_from_object(&as_fired, MW_JSON_COMPACT));

        published = publish_data(tag, plain.data, plain.size, typed);
        free(typed);
    }
    msgpack_sbuffer_destroy(&plain);
    return published;
}

static bool publish_event(const struct mw_event *event)
{
    size_t size = 0;
    const void *data = mw_event_data_bytes(event, &size);

    if (mw_service_holds_typed(data, size))
        return publish_typed(mw_event_tag(event), data, size);
    return publish_data(mw_event_tag(event), data, size, NULL);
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
        if (mw_service_subscribe_typed(*glob, on_event, *glob, NULL) != MW_OK) {
            mw_boot_error("cannot subscribe to %s: %s", *glob, mw_last_error());
            return false;
        }
    }
    return true;
}
