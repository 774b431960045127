/* outbox.c: write to the out ring. Runs in a worker. Owns the records that wait for room. */
#include "worker/outbox.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "worker/calls.h"
#include "worker/door_records.h"

#define OPTIONAL_BYTES_MAX (4 * MIB)

/* These are many callers', and one with large bodies must not have the others refused. */
#define DOOR_BYTES_MAX (256 * MIB)

struct waiting_record {
    STAILQ_ENTRY(waiting_record) in_waiting;
    enum record_type type;
    uint64_t id;
    bool owed;
    size_t size;
    char body[];
};

static STAILQ_HEAD(, waiting_record) waiting = STAILQ_HEAD_INITIALIZER(waiting);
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

/* What leaves its attempt running, and whose loss the router hears of as an empty item. */
static bool is_piece(enum record_type type)
{
    return type == RECORD_ITEM || type == RECORD_EARLY_RESULT;
}

static bool is_answer(enum record_type type)
{
    return type == RECORD_RESULT || type == RECORD_ERROR;
}

/* What is sent in the place of an answer that cannot be. */
struct apology {
    struct error_head head;
    char why[160];
    struct span parts[2];
};

static void apologize(struct apology *apology, int cause)
{
    (void)snprintf(apology->why, sizeof(apology->why),
                   "the worker could not send so large a message: %s", strerror(cause));
    apology->head = (struct error_head){
        .code = MW_TOO_LARGE, .started = true, .message_size = (uint32_t)strlen(apology->why)};
    apology->parts[0] = HEAD_PART(apology->head);
    apology->parts[1] = span_of(apology->why);
}

/* A large record needs a descriptor and memory. Without them, tell whoever waits for it. */
static enum channel_result put_substitute(enum record_type type, uint64_t id)
{
    struct apology apology;
    const char *why = apology.why;

    apologize(&apology, errno);
    if (is_answer(type))
        return put(RECORD_ERROR, id, apology.parts, COUNT_OF(apology.parts));
    if (is_piece(type))
        return put(RECORD_ITEM, id, NULL, 0);
    if (type == RECORD_CALL)
        calls_fail(id, MW_OVERLOADED, why);
    else if (type == RECORD_DOOR_CALL)
        door_fail(id, why);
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
    struct waiting_record *record;

    if (STAILQ_EMPTY(&waiting))
        return;
    while ((record = STAILQ_FIRST(&waiting)) != NULL &&
           dispose(record->type, record->id, &(struct span){record->body, record->size}, 1)) {
        STAILQ_REMOVE_HEAD(&waiting, in_waiting);
        waiting_bytes -= sizeof(*record) + record->size;
        owed_count -= record->owed;
        free(record);
        runtime_tell_threads();
    }
    channel_wake(runtime.channel);
}

/* False if the record may be refused and too much is waiting, or if it finds no memory. */
static bool keep(enum record_type type, uint64_t id, const struct span *parts, size_t part_count,
                 bool owed)
{
    size_t size = 0;

    for (size_t i = 0; i < part_count; i++)
        size += parts[i].size;
    if (!owed && waiting_bytes >= (type == RECORD_DOOR_CALL ? DOOR_BYTES_MAX : OPTIONAL_BYTES_MAX))
        return false;

    struct waiting_record *record = malloc(sizeof(*record) + size);
    if (record == NULL)
        return false;
    *record = (struct waiting_record){.type = type, .id = id, .owed = owed};
    for (size_t i = 0; i < part_count; i++) {
        if (parts[i].size > 0)
            memcpy(record->body + record->size, parts[i].data, parts[i].size);
        record->size += parts[i].size;
    }
    if (STAILQ_EMPTY(&waiting) && !runtime_on_main_thread())
        runtime_nudge(); /* it sleeps without having asked to hear of room */
    STAILQ_INSERT_TAIL(&waiting, record, in_waiting);
    waiting_bytes += sizeof(*record) + size;
    owed_count += owed;
    return true;
}

/* To wake the router for each of many would cost both a system call a request, and on a busy
 * machine a change of process too. The loop wakes it before it polls. A door's loop never waits for
 * long; a result may have a slow handler after it, and so needs the router's promise. */
static void wake_for(enum record_type type)
{
    if ((type == RECORD_RESULT || type == RECORD_EARLY_RESULT) && runtime_on_main_thread())
        channel_wake_lazily(runtime.channel);
    else if (type != RECORD_DOOR_CALL)
        channel_wake(runtime.channel);
}

static bool submit(enum record_type type, uint64_t id, const struct span *parts, size_t part_count,
                   bool owed)
{
    outbox_flush();

    bool taken = (STAILQ_EMPTY(&waiting) && dispose(type, id, parts, part_count)) ||
                 keep(type, id, parts, part_count, owed);

    wake_for(type);
    runtime.active = true;
    return taken;
}

void outbox_send(enum record_type type, uint64_t id, const struct span *parts, size_t part_count)
{
    struct apology apology;

    if (submit(type, id, parts, part_count, true))
        return;
    if (is_piece(type) && submit(RECORD_ITEM, id, NULL, 0, true))
        return;
    /* To die would pass for a crash in the handler, and its work might then be done again. */
    apologize(&apology, ENOMEM);
    if (!is_answer(type) || !submit(RECORD_ERROR, id, apology.parts, COUNT_OF(apology.parts), true))
        abort(); /* as xmalloc would: there is no room for a few bytes */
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
