/* inbox.c: read the control ring. Runs in a worker. Owns the queue of callbacks that are due,
 * which is as bounded as the requests, calls and subscriptions that they belong to. */
#include "worker/inbox.h"

#include <ev.h>

#include "worker/calls.h"
#include "worker/door_records.h"
#include "worker/events.h"
#include "worker/request.h"
#include "worker/site.h"
#include "worker/yield.h"

enum {
    COLLECT_MAX = 1024
};

static TAILQ_HEAD(, delivery) due = TAILQ_HEAD_INITIALIZER(due);
static struct record_scratch scratch;

void inbox_post(struct delivery *delivery)
{
    if (TAILQ_EMPTY(&due) && !runtime_on_main_thread())
        runtime_nudge();
    delivery->is_posted = true;
    TAILQ_INSERT_TAIL(&due, delivery, in_inbox);
}

void inbox_withdraw(struct delivery *delivery)
{
    if (delivery->is_posted)
        TAILQ_REMOVE(&due, delivery, in_inbox);
    delivery->is_posted = false;
}

bool inbox_is_empty(void)
{
    return TAILQ_EMPTY(&due);
}

static void note(struct record *record)
{
    switch (record->type) {
    case RECORD_CANCEL:
    case RECORD_OVERDUE:
        request_cancel(record->id, record->type == RECORD_OVERDUE);
        break;
    case RECORD_PARTING:
        site_note_parting();
        break;
    case RECORD_CALLER_ITEM:
        caller_items_receive(record);
        break;
    case RECORD_ADMITTED:
    case RECORD_TURNED_AWAY:
        request_note_admission(record->id, record->type == RECORD_ADMITTED);
        break;
    case RECORD_CREDIT:
        yield_note_credit(record->id, record->body);
        break;
    case RECORD_CALL_ITEM:
        calls_note_item(record->id, record->body);
        break;
    case RECORD_CALL_RESULT:
        calls_settle(record->id, (struct span){0}, record->body);
        break;
    case RECORD_CALL_ERROR:
        calls_settle(record->id, record->body, (struct span){0});
        break;
    case RECORD_EVENT:
        events_receive(record->body);
        break;
    case RECORD_MISSED:
        events_note_missed(record->id);
        break;
    case RECORD_DOOR_MESSAGE:
    case RECORD_DOOR_EVENT:
        door_receive(record);
        break;
    default:
        runtime_check_channel(CHANNEL_CORRUPT);
    }
}

void inbox_collect(void)
{
    struct record record;

    if (!channel_has_input(runtime.channel, RING_CONTROL))
        return;
    for (int i = 0; i < COLLECT_MAX; i++) {
        enum channel_result result = channel_get(runtime.channel, RING_CONTROL, &record, &scratch);

        runtime_check_channel(result);
        if (result != CHANNEL_OK)
            break;
        note(&record);
        record_release(&record);
    }
    channel_wake(runtime.channel);
    runtime.active = true;
    runtime_tell_threads();
    if (!runtime_on_main_thread())
        runtime_nudge(); /* it may be waiting for what this thread has just taken */
}

void inbox_hear_bell(void)
{
    enum channel_result result = channel_hear(runtime.channel);

    runtime_check_channel(result);
    if (result != CHANNEL_FAILED || runtime.router_gone)
        return;
    inbox_collect();
    runtime.router_gone = true;
    site_note_parting();
    request_cancel_all();
    calls_fail_all(MW_UNAVAILABLE, "the router is gone");
    door_lose_all(MW_UNAVAILABLE, "the router is gone");
}

bool inbox_deliver_one(void)
{
    struct delivery *delivery = TAILQ_FIRST(&due);

    if (delivery == NULL)
        return false;
    inbox_withdraw(delivery);
    ev_now_update(runtime.loop);
    delivery->deliver(delivery);
    return true;
}
