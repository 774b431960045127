/* events.c: cases about the event bus. */
#include "check.h"

enum {
    FIRED = 500
};

static uint32_t subscribe(struct mw_client *client, const char *glob, mw_event_callback *callback,
                          void *context)
{
    uint32_t id;

    CHECK(mw_client_subscribe(client, glob, callback, context, &id) == MW_OK);
    CHECK(mw_client_confirm(client, id, PATIENCE_MS) == MW_OK);
    return id;
}

static void fire_numbers(struct mw_client *client, const char *tag, uint32_t count)
{
    char params[6];

    for (uint32_t i = 0; i < count; i++)
        CHECK(mw_client_fire(client, tag, params + 1, pack_number(params, i) - 1) == MW_OK);
}

static void on_event(void *context, const struct mw_event *event)
{
    int *count = context;

    CHECK(strcmp(mw_event_tag(event), "a/x") == 0);
    CHECK(mw_event_data(event)->via.u64 == (uint64_t)(*count)++);
}

static void events_in_order(void)
{
    struct mw_client *client = open_client(NULL);
    struct mw_client *publisher = open_client(NULL);
    struct mw_event *event;
    int count = 0;
    uint32_t twin = subscribe(client, "a/*", NULL, NULL);
    uint32_t other = subscribe(client, "b/?", NULL, NULL);

    subscribe(client, "a/*", on_event, &count);
    mw_client_unsubscribe(client, twin);
    CHECK(mw_client_next_event(client, twin, 0, &event) == MW_NOT_FOUND);
    CHECK(mw_client_next_event(client, other, 20, &event) == MW_TIMEOUT && event == NULL);
    fire_numbers(publisher, "a/x", FIRED);
    fire_numbers(publisher, "b/y", 1);
    mw_client_close(publisher); /* which must hand them all over */

    CHECK(mw_client_next_event(client, other, PATIENCE_MS, &event) == MW_OK);
    CHECK(strcmp(mw_event_tag(event), "b/y") == 0 && count == 0);
    mw_event_free(event);
    turn_until(client, &count, FIRED);
    mw_client_close(client);
}

static void missed_events(void)
{
    struct mw_client *client = open_client(OPTIONS(.max_event_size = 4096));
    uint32_t slow = subscribe(client, "a/*", NULL, NULL);
    uint32_t last = subscribe(client, "last", NULL, NULL);
    struct mw_event *event;
    uint64_t next = 0;
    int gaps = 0;

    fire_numbers(client, "a/x", FIRED);
    fire_numbers(client, "last", 1);
    CHECK(mw_client_flush(client, 0) == MW_OK);
    CHECK(mw_client_next_event(client, last, PATIENCE_MS, &event) == MW_OK);
    mw_event_free(event);
    while (mw_client_next_event(client, slow, 0, &event) == MW_OK) {
        uint64_t missed = mw_event_missed(event);

        CHECK(missed > 0 || mw_event_data(event)->via.u64 == next);
        next += missed > 0 ? missed : 1;
        gaps += missed > 0;
        mw_event_free(event);
    }
    CHECK(next == FIRED && gaps == 1);
    mw_client_close(client);
}

static void resubscribe(void)
{
    struct mw_client *client = open_client(NULL);
    struct mw_client *hasty = open_client(OPTIONS(.fail_fast = true));
    uint32_t id = subscribe(client, "a/*", NULL, NULL);
    uint32_t hasty_id = subscribe(hasty, "a/*", NULL, NULL);
    struct mw_event *event;

    ask("stop");
    CHECK(mw_client_next_event(hasty, hasty_id, PATIENCE_MS, &event) == MW_DISCONNECTED);
    mw_client_close(hasty);
    CHECK(mw_client_next_event(client, id, 50, &event) == MW_TIMEOUT);
    fire_numbers(client, "a/x", 1);
    ask("start");
    CHECK(mw_client_next_event(client, id, PATIENCE_MS, &event) == MW_OK);
    CHECK(mw_event_missed(event) == MW_MISSED_UNKNOWN);
    mw_event_free(event);
    CHECK(mw_client_next_event(client, id, PATIENCE_MS, &event) == MW_OK);
    CHECK(strcmp(mw_event_tag(event), "a/x") == 0);
    mw_event_free(event);
    mw_client_close(client);
}

const struct check_case event_cases[] = {
    {"events_in_order", events_in_order},
    {"missed_events", missed_events},
    {"resubscribe", resubscribe},
    {NULL, NULL},
};
