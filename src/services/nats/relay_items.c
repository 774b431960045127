/* relay_items.c: see relay_items.h.
 *
 * While either end moves to another node, a message may come twice, or ahead of an earlier one. */
#include "services/nats/relay_items.h"

#include <assert.h>
#include <stdlib.h>
#include <uthash.h>

#include "base/alloc.h"
#include "services/nats/protocol.h"
#include "services/nats/relay.h"

#define GAP_PATIENCE_NS (3 * SECOND)
#define EARLY_BYTES_MAX (256 * MIB) /* far more than the window, after which the server waits */

struct early {
    uint64_t place; /* among the stream's messages, from 1 */
    bool is_last;
    char *reply;
    char *payload;
    size_t size;
    UT_hash_handle hh;
};

static bool read_number(natsMsg *message, const char *header, uint64_t *number)
{
    const char *text = NULL;

    if (natsMsgHeader_Get(message, header, &text) != NATS_OK || text == NULL)
        return false;
    *number = strtoull(text, NULL, 10);
    return true;
}

static struct early *find(const struct relay_items *items, uint64_t place)
{
    struct early *early;

    HASH_FIND(hh, items->early, &place, sizeof(place), early);
    return early;
}

static void forget(struct relay_items *items, struct early *early)
{
    assert(early != items->early || early->hh.prev == NULL);
    HASH_DELETE(hh, items->early, early);
    items->early_bytes -= sizeof(*early) + early->size;
    free(early->reply);
    free(early->payload);
    free(early);
}

static void keep(struct relay_items *items, natsMsg *message, uint64_t place, bool is_last)
{
    const struct span payload = payload_of(message);
    const char *reply = natsMsg_GetReply(message);
    struct early *early = find(items, place);

    if (early != NULL)
        return;
    if (items->early == NULL)
        items->gap_since_ns = clock_now_ns();
    early = xmalloc(sizeof(*early));
    *early = (struct early){place, is_last, xstrdup(reply != NULL ? reply : ""),
                            xmemdup(payload.data, payload.size), payload.size};
    items->early_bytes += sizeof(*early) + early->size;
    HASH_ADD(hh, items->early, place, sizeof(place), early);
}

enum relay_items_outcome relay_items_take(struct relay_items *items, natsMsg *message,
                                          relay_items_receiver *receive, void *context)
{
    uint64_t number = 0; /* a server that knows no streams sends only an answer */
    const bool is_last = !read_number(message, HEADER_ITEM, &number);

    if (is_last)
        (void)read_number(message, HEADER_END, &number);
    if (number + is_last > items->count)
        keep(items, message, number + is_last, is_last);
    for (struct early *next; (next = find(items, items->count + 1)) != NULL; forget(items, next)) {
        if (!receive(context, (struct span){next->payload, next->size}, next->is_last))
            return ITEMS_BROKEN;
        if (next->is_last)
            return ITEMS_ENDED;
        buf_append(&items->replies, next->reply, strlen(next->reply) + 1);
        items->count++;
        items->gap_since_ns = clock_now_ns();
    }
    return items->replies.failed || items->early_bytes > EARLY_BYTES_MAX ? ITEMS_BROKEN
                                                                         : ITEMS_GO_ON;
}

bool relay_items_have_gap(const struct relay_items *items, int64_t now_ns)
{
    return items->early != NULL && now_ns - items->gap_since_ns > GAP_PATIENCE_NS;
}

/* If this fails, so does the connection. */
static void answer(const char *reply, const char *text)
{
    if (reply != NULL && reply[0] != '\0')
        (void)natsConnection_PublishString(relay.connection, reply, text);
}

/* That item's subject is kept, so that there is always one to cancel by. */
void relay_items_ack(struct relay_items *items, uint64_t taken)
{
    if (taken <= items->forgotten || taken > items->count)
        return;
    for (; items->forgotten + 1 < taken; items->forgotten++)
        buf_consume(&items->replies, strlen(items->replies.data) + 1);
    answer(items->replies.data, "");
}

void relay_items_cancel(const struct relay_items *items)
{
    if (items->replies.size == 0)
        return;

    const char *before_last = memrchr(items->replies.data, '\0', items->replies.size - 1);
    answer(before_last != NULL ? before_last + 1 : items->replies.data, STREAM_CANCEL);
}

void relay_items_release(struct relay_items *items)
{
    struct early *early, *next;

    HASH_ITER (hh, items->early, early, next)
        forget(items, early);
    buf_release(&items->replies);
}

void relay_items_refuse(natsMsg *message)
{
    uint64_t number = 0;

    if (read_number(message, HEADER_ITEM, &number) && number == 1)
        answer(natsMsg_GetReply(message), STREAM_CANCEL);
}
