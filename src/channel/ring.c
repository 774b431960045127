/* ring.c: put records into a ring and get them out. One side writes each ring and the other reads
 * it, so a release store of a cursor is all the locking there is. */
#include <stdlib.h>

#include "base/fd.h"
#include "channel/layout.h"

/* The bell would take hundreds of attachments of any size. The router must see how far behind a
 * worker is, so past this much unread in the control ring, the next one waits. */
#define CONTROL_ATTACHED_BYTES (8 * MIB)

enum placement {
    IN_RING,
    IN_ANNEX,
    IN_ATTACHMENT,
};

/* What stands in the ring for the body of a large record. */
union locator {
    struct annex_place place;
    uint64_t serial;
};

/* Ahead of each record's body, or its locator. */
struct frame {
    uint32_t size;
    uint16_t type;
    uint16_t placement;
    uint64_t id;
};

/* A record's body. `memfd` has it too, or is -1. */
struct body {
    const struct span *parts;
    size_t part_count;
    int memfd;
};

static void copy_in(struct ring *ring, const void *data, size_t size)
{
    size_t at = ring->own & (ring->size - 1);
    size_t before_end = ring->size - at;

    if (size > before_end) {
        memcpy(ring->bytes + at, data, before_end);
        memcpy(ring->bytes, (const char *)data + before_end, size - before_end);
    } else if (size > 0) {
        memcpy(ring->bytes + at, data, size);
    }
    ring->own += size;
}

static void copy_out(struct ring *ring, void *data, size_t size)
{
    size_t at = ring->own & (ring->size - 1);
    size_t before_end = ring->size - at;

    if (size > before_end) {
        memcpy(data, ring->bytes + at, before_end);
        memcpy((char *)data + before_end, ring->bytes, size - before_end);
    } else {
        memcpy(data, ring->bytes + at, size);
    }
    ring->own += size;
}

/* The reader's cursor is fetched only when the ring seems full, which spares its cache line. */
static enum channel_result find_room(struct ring *ring, size_t size, bool fetch)
{
    if (fetch || ring->own - ring->other + size > ring->size) {
        uint64_t read = atomic_load_explicit(&ring->shared->read, memory_order_acquire);

        if (read < ring->other || read > ring->own)
            return CHANNEL_CORRUPT;
        ring->other = read;
    }
    return ring->own - ring->other + size > ring->size ? CHANNEL_AGAIN : CHANNEL_OK;
}

static enum channel_result attach(struct channel *channel, struct ring *ring, struct body *body,
                                  size_t size, uint64_t *serial)
{
    if (ring->other >= ring->attached_read_at)
        ring->attached_bytes = 0;
    if (ring == &channel->rings[RING_CONTROL] && ring->attached_bytes >= CONTROL_ATTACHED_BYTES)
        return CHANNEL_AGAIN;
    if (body->memfd < 0)
        body->memfd = fd_seal(body->parts, body->part_count);

    const enum channel_result result =
        body->memfd >= 0 ? attachment_send(channel, body->memfd, serial) : CHANNEL_FAILED;
    if (result == CHANNEL_OK) {
        ring->attached_bytes += size;
        ring->attached_read_at = ring->own + sizeof(struct frame) + sizeof(union locator);
    }
    return result;
}

static enum channel_result put_large(struct channel *channel, struct ring *ring,
                                     struct frame *frame, struct body *body, size_t size,
                                     union locator *locator)
{
    if (annex_put(ring, body->parts, body->part_count, size, &locator->place)) {
        frame->placement = IN_ANNEX;
        ring->annex_read_at = ring->own + sizeof(*frame) + sizeof(*locator);
        return CHANNEL_OK;
    }
    frame->placement = IN_ATTACHMENT;
    return attach(channel, ring, body, size, &locator->serial);
}

static enum channel_result put(struct channel *channel, enum ring_id ring_id, uint32_t type,
                               uint64_t id, struct body *body)
{
    const struct span *parts = body->parts;
    size_t part_count = body->part_count;
    struct ring *ring = &channel->rings[ring_id];
    union locator locator = {.serial = 0};
    const struct span locator_part = {(const char *)&locator, sizeof(locator)};
    size_t size = 0;

    for (size_t i = 0; i < part_count; i++)
        size += parts[i].size;
    bool large = size > RECORD_INLINE_MAX;
    struct frame frame = {(uint32_t)(large ? sizeof(locator) : size), (uint16_t)type, IN_RING, id};

    /* The reader's cursor also tells of room in the annex and on the bell, so for a large record
     * it must be fresh. */
    enum channel_result result = find_room(ring, sizeof(frame) + frame.size, large);
    if (result == CHANNEL_OK && large) {
        result = put_large(channel, ring, &frame, body, size, &locator);
        parts = &locator_part;
        part_count = 1;
    }
    if (result == CHANNEL_AGAIN)
        channel->full_rings |= 1U << ring_id;
    if (result != CHANNEL_OK)
        return result;

    copy_in(ring, &frame, sizeof(frame));
    for (size_t i = 0; i < part_count; i++)
        copy_in(ring, parts[i].data, parts[i].size);
    atomic_store_explicit(&ring->shared->written, ring->own, memory_order_release);
    channel->has_put = true;
    return CHANNEL_OK;
}

enum channel_result channel_put(struct channel *channel, enum ring_id ring_id, uint32_t type,
                                uint64_t id, const struct span *parts, size_t part_count)
{
    struct body body = {parts, part_count, -1};
    const enum channel_result result = put(channel, ring_id, type, id, &body);

    if (body.memfd >= 0)
        fd_close(&body.memfd);
    return result;
}

enum channel_result channel_put_shared(struct channel *channel, enum ring_id ring_id, uint32_t type,
                                       uint64_t id, struct span whole, int *memfd)
{
    struct body body = {&whole, 1, *memfd};
    const enum channel_result result = put(channel, ring_id, type, id, &body);

    *memfd = body.memfd;
    return result;
}

static enum channel_result find_input(struct ring *ring)
{
    if (ring->own == ring->other) {
        uint64_t written = atomic_load_explicit(&ring->shared->written, memory_order_acquire);

        if (written == ring->own)
            return CHANNEL_AGAIN;
        if (written - ring->own > ring->size)
            return CHANNEL_CORRUPT;
        ring->other = written;
    }
    return ring->other - ring->own < sizeof(struct frame) ? CHANNEL_CORRUPT : CHANNEL_OK;
}

static enum channel_result get_large(struct channel *channel, const struct ring *ring,
                                     const struct frame *frame, struct record *record)
{
    union locator locator;

    if (frame->size != sizeof(locator))
        return CHANNEL_CORRUPT;
    memcpy(&locator, record->body.data, sizeof(locator));
    record->storage.mapped = frame->placement != IN_ANNEX;
    enum channel_result result =
        record->storage.mapped ? attachment_claim(channel, locator.serial, &record->storage.bytes)
                               : annex_get(ring, locator.place, &record->storage);
    record->body = record->storage.bytes;
    return result;
}

enum channel_result channel_get(struct channel *channel, enum ring_id ring_id,
                                struct record *record, struct record_scratch *scratch)
{
    struct ring *ring = &channel->rings[ring_id];
    struct frame frame;

    enum channel_result result = find_input(ring);
    if (result != CHANNEL_OK)
        return result;
    copy_out(ring, &frame, sizeof(frame));
    if (frame.size > RECORD_INLINE_MAX || frame.size > ring->other - ring->own)
        return CHANNEL_CORRUPT;
    copy_out(ring, scratch->bytes, frame.size);

    *record = (struct record){frame.type, frame.id, {scratch->bytes, frame.size}};
    if (frame.placement != IN_RING)
        result = get_large(channel, ring, &frame, record);
    atomic_store_explicit(&ring->shared->read, ring->own, memory_order_release);
    channel->has_got = true;
    return result;
}

void record_release(struct record *record)
{
    if (record->storage.mapped)
        fd_unmap(&record->storage.bytes);
    else if (record->storage.bytes.data != NULL)
        free((char *)record->storage.bytes.data);
    record->storage = (struct record_storage){0};
}

bool channel_has_input(const struct channel *channel, enum ring_id ring_id)
{
    const struct ring *ring = &channel->rings[ring_id];

    return atomic_load_explicit(&ring->shared->written, memory_order_acquire) != ring->own;
}

bool channel_worker_has_input(const struct channel *channel, uint64_t *progress)
{
    const struct shared_cursors *requests = channel->rings[RING_REQUESTS].shared;
    const struct shared_cursors *control = channel->rings[RING_CONTROL].shared;

    *progress = requests->read + control->read;
    return requests->read != requests->written || control->read != control->written;
}
