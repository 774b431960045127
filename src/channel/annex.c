/* annex.c: room beside each ring for records too large for the ring itself. A fresh memfd costs
 * several times a copy, since each of its pages must be found, mapped and freed; an annex keeps
 * its pages while it is in use. It is filled from the start, and starts over once it has been read.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "channel/layout.h"

static bool is_read(const struct ring *ring)
{
    return ring->other >= ring->annex_read_at;
}

bool annex_put(struct ring *ring, const struct span *parts, size_t part_count, size_t size,
               struct annex_place *place)
{
    if (is_read(ring))
        ring->annex_filled = 0;
    if (size > ANNEX_BYTES - ring->annex_filled)
        return false;
    *place = (struct annex_place){(uint32_t)ring->annex_filled, (uint32_t)size};
    for (size_t i = 0; i < part_count; i++) {
        if (parts[i].size > 0)
            memcpy(ring->annex + ring->annex_filled, parts[i].data, parts[i].size);
        ring->annex_filled += parts[i].size;
    }
    return true;
}

enum channel_result annex_get(const struct ring *ring, struct annex_place place,
                              struct record_storage *storage)
{
    char *copy = place.size > 0 && (size_t)place.offset + place.size <= ANNEX_BYTES
                     ? malloc(place.size)
                     : NULL;

    /* With no memory the record is lost, which is as bad as its being garbled. */
    if (copy == NULL)
        return CHANNEL_CORRUPT;
    memcpy(copy, ring->annex + place.offset, place.size);
    *storage = (struct record_storage){{copy, place.size}, false};
    return CHANNEL_OK;
}

bool channel_can_trim(const struct channel *channel)
{
    for (size_t i = 0; i < RING_COUNT; i++)
        if (channel->rings[i].annex_filled > 0)
            return true;
    return false;
}

void channel_trim(struct channel *channel)
{
    for (struct ring *ring = channel->rings; ring < channel->rings + RING_COUNT; ring++) {
        if (ring->annex_filled == 0 || ring->shared->read < ring->annex_read_at)
            continue;
        ring->annex_filled = 0;
        (void)madvise(ring->annex, ANNEX_BYTES, MADV_REMOVE); /* or the pages just stay */
    }
}
