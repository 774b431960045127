/* caller_items.c: keep a caller's items until its handler takes them. Runs in a worker. The router
 * sends no more than a few windows of them. */
#include "worker/caller_items.h"

#include <mwpool/service.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "wire/ack.h"
#include "worker/outbox.h"
#include "worker/request.h"

struct item {
    STAILQ_ENTRY(item) in_unread;
    struct record record;
    char copy[];
};

struct caller_items {
    struct mw_request *handle;
    STAILQ_HEAD(, item) unread;
    struct item *lent; /* the last that was taken, or NULL */
    struct ack_pace pace;
    mw_room_callback *callback;
    void *context;
    struct delivery delivery;
};

static void deliver(struct delivery *delivery)
{
    const struct caller_items *items = CONTAINER_OF(delivery, struct caller_items, delivery);
    mw_room_callback *callback = items->callback;
    struct mw_request *handle = items->handle;
    struct request *request = request_find(handle);
    void *context = items->context;

    if (request == NULL || callback == NULL)
        return;
    request_enter_callback(request);
    callback(context, handle);
    request_leave_callback();
}

static struct caller_items *items_of(struct request *request)
{
    if (request->caller_items == NULL) {
        request->caller_items = xmalloc(sizeof(*request->caller_items));
        *request->caller_items =
            (struct caller_items){.handle = request->handle, .delivery.deliver = deliver};
        STAILQ_INIT(&request->caller_items->unread);
    }
    return request->caller_items;
}

static void announce(struct caller_items *items)
{
    if (items->callback != NULL && !items->delivery.is_posted && !STAILQ_EMPTY(&items->unread))
        inbox_post(&items->delivery);
}

static struct item *item_create(struct record *record)
{
    const size_t copied = record->storage.bytes.data == NULL ? record->body.size : 0;
    struct item *item = xmalloc(sizeof(*item) + copied);

    item->record = *record;
    record->storage = (struct record_storage){0};
    if (copied > 0)
        item->record.body.data = memcpy(item->copy, record->body.data, copied);
    return item;
}

static void item_destroy(struct item *item)
{
    if (item != NULL)
        record_release(&item->record);
    free(item);
}

void caller_items_receive(struct record *record)
{
    struct request *request = request_find_attempt(record->id);

    if (request == NULL || request->overdue)
        return;
    /* One was lost, and what follows would pass for the whole. */
    if (record->body.size == 0) {
        request_cancel(record->id, true);
        request->cut_short = true;
        return;
    }

    struct caller_items *items = items_of(request);
    struct item *item = item_create(record);
    STAILQ_INSERT_TAIL(&items->unread, item, in_unread);
    announce(items);
}

static struct item *take_next(struct caller_items *items)
{
    item_destroy(items->lent);
    items->lent = STAILQ_FIRST(&items->unread);
    if (items->lent != NULL)
        STAILQ_REMOVE_HEAD(&items->unread, in_unread);
    return items->lent;
}

void caller_items_destroy(struct caller_items **itemsp)
{
    struct caller_items *items = *itemsp;

    *itemsp = NULL;
    inbox_withdraw(&items->delivery);
    while (take_next(items) != NULL) {
    }
    free(items);
}

msgpack_object_bin mw_service_next_item(struct mw_request *handle)
{
    struct request *request = request_lock_site(handle, __func__, MAIN_THREAD);

    if (request == NULL)
        return (msgpack_object_bin){0};

    struct caller_items *items = items_of(request);
    const struct span bytes =
        take_next(items) != NULL ? items->lent->record.body : (struct span){0};
    if (bytes.size > 0 && ack_pace_take(&items->pace, bytes.size, clock_now_ns()))
        outbox_send(RECORD_ITEMS_TAKEN, request->attempt, &HEAD_PART(items->pace.taken), 1);
    runtime_unlock();
    return (msgpack_object_bin){(uint32_t)bytes.size, bytes.data};
}

void mw_service_on_items(struct mw_request *handle, mw_room_callback *callback, void *context)
{
    struct request *request = request_lock_site(handle, __func__, MAIN_THREAD);

    if (request == NULL)
        return;

    struct caller_items *items = items_of(request);
    items->callback = callback;
    items->context = context;
    announce(items);
    runtime_unlock();
}
