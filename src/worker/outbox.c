/* outbox.c: write to the out ring. Runs in a worker. Owns the records that wait for room. */
#include "worker/outbox.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "worker/calls.h"

#define OPTIONAL_BYTES_MAX (4 * MIB)

struct parcel {
    STAILQ_ENTRY(parcel) in_waiting;
    enum record_type type;
    uint64_t id;
    bool owed;
    size_t size;
    char body[];
};

static STAILQ_HEAD(, parcel) waiting = STAILQ_HEAD_INITIALIZER(waiting);
static size_t waiting_bytes;
static size_t owed_count;

static enum channel_result put(enum record_type type, uint64_t id, const struct span *parts,
                               size_t part_count)
{
    enum channel_result result =
        channel_put(runtime.channel, RING_OUT, type, id, parts, part_count);

    runtime_check_channel(result);
    return result;
}

/* A large record needs a descriptor and memory. Without them, tell whoever waits for it. */
static enum channel_result put_substitute(enum record_type type, uint64_t id)
{
    char why[160];

    (void)snprintf(why, sizeof(why), "the worker could not send so large a message: %s",
                   strerror(errno));
    if (type == RECORD_RESULT || type == RECORD_ERROR) {
        struct error_head head = {
            .code = MW_TOO_LARGE, .started = true, .message_size = (uint32_t)strlen(why)};

        return put(RECORD_ERROR, id, (struct span[]){HEAD_PART(head), span_of(why)}, 2);
    }
    if (type == RECORD_CALL)
        calls_fail(id, MW_OVERLOADED, why);
    else if (type == RECORD_FIRE)
        runtime.page->events_dropped++;
    refuse(MW_OVERLOADED, "%s", why);
    return CHANNEL_OK;
}

/* False if the record must wait. */
static bool dispose(enum record_type type, uint64_t id, const struct span *parts, size_t part_count)
{
    if (runtime.router_gone)
        return true;

    enum channel_result result = put(type, id, parts, part_count);
    if (result == CHANNEL_FAILED)
        result = put_substitute(type, id);
    return result != CHANNEL_AGAIN;
}

void outbox_flush(void)
{
    struct parcel *parcel;

    if (STAILQ_EMPTY(&waiting))
        return;
    while ((parcel = STAILQ_FIRST(&waiting)) != NULL &&
           dispose(parcel->type, parcel->id, &(struct span){parcel->body, parcel->size}, 1)) {
        STAILQ_REMOVE_HEAD(&waiting, in_waiting);
        waiting_bytes -= sizeof(*parcel) + parcel->size;
        owed_count -= parcel->owed;
        free(parcel);
    }
    channel_wake(runtime.channel);
}

static bool keep(enum record_type type, uint64_t id, const struct span *parts, size_t part_count,
                 bool owed)
{
    size_t size = 0;

    for (size_t i = 0; i < part_count; i++)
        size += parts[i].size;
    if (!owed && waiting_bytes >= OPTIONAL_BYTES_MAX)
        return false;

    struct parcel *parcel = xmalloc(sizeof(*parcel) + size);
    *parcel = (struct parcel){.type = type, .id = id, .owed = owed};
    for (size_t i = 0; i < part_count; i++) {
        if (parts[i].size > 0)
            memcpy(parcel->body + parcel->size, parts[i].data, parts[i].size);
        parcel->size += parts[i].size;
    }
    if (STAILQ_EMPTY(&waiting) && !runtime_on_main_thread())
        runtime_nudge(); /* it sleeps without having asked to hear of room */
    STAILQ_INSERT_TAIL(&waiting, parcel, in_waiting);
    waiting_bytes += sizeof(*parcel) + size;
    owed_count += owed;
    return true;
}

static bool submit(enum record_type type, uint64_t id, const struct span *parts, size_t part_count,
                   bool owed)
{
    outbox_flush();

    bool taken = (STAILQ_EMPTY(&waiting) && dispose(type, id, parts, part_count)) ||
                 keep(type, id, parts, part_count, owed);
    channel_wake(runtime.channel);
    runtime.active = true;
    return taken;
}

void outbox_send(enum record_type type, uint64_t id, const struct span *parts, size_t part_count)
{
    submit(type, id, parts, part_count, true);
}

enum mw_code outbox_try(enum record_type type, uint64_t id, const struct span *parts,
                        size_t part_count)
{
    if (runtime.router_gone)
        return explain(MW_UNAVAILABLE, "the router is gone");
    if (!submit(type, id, parts, part_count, false))
        return explain(MW_OVERLOADED, "the router has not yet read what this worker sent earlier");
    return MW_OK;
}

bool outbox_is_empty(void)
{
    return STAILQ_EMPTY(&waiting);
}

bool outbox_owes(void)
{
    return owed_count > 0;
}
