/* layout.h: where everything lies in a channel's memory, and each side's private view of it.
 * Only the files of src/channel include this. */
#ifndef MW_CHANNEL_LAYOUT_H
#define MW_CHANNEL_LAYOUT_H

#include <sys/queue.h>

#include "channel/channel.h"

enum {
    CACHE_LINE = 64,
    LARGEST_PAGE = 64 * 1024,
    REQUEST_RING_BYTES = 128 * 1024, /* ring sizes are powers of two */
    CONTROL_RING_BYTES = 256 * 1024,
    OUT_RING_BYTES = 256 * 1024,
    ANNEX_BYTES = 4 * 1024 * 1024, /* untouched, and so free, until it is needed */
};

/* Cursors count bytes and never wrap. Each has a line of its own, as each has its own writer. */
struct shared_cursors {
    _Alignas(CACHE_LINE) _Atomic uint64_t written;
    _Alignas(CACHE_LINE) _Atomic uint64_t read;
};

struct shared_side {
    _Alignas(CACHE_LINE) _Atomic uint32_t asleep;
    _Atomic uint32_t wants_room;
    _Atomic uint32_t looks_soon;
};

struct shared_offer {
    _Atomic uint64_t word;
    _Atomic int64_t started_ns;
};

struct shared {
    struct status_page page;
    struct shared_side sides[2]; /* by SIDE_ROUTER and SIDE_WORKER */
    struct shared_cursors cursors[RING_COUNT];
    struct shared_offer offers[OFFER_SLOTS];
    char request_bytes[REQUEST_RING_BYTES];
    char control_bytes[CONTROL_RING_BYTES];
    char out_bytes[OUT_RING_BYTES];
    _Atomic uint64_t job_words[JOB_WORDS]; /* untouched, but by services */
};

#define ANNEXES_OFFSET roundup(sizeof(struct shared), (size_t)LARGEST_PAGE)
#define EVIDENCE_OFFSET (ANNEXES_OFFSET + (size_t)RING_COUNT * ANNEX_BYTES)
#define MEMORY_BYTES (EVIDENCE_OFFSET + EVIDENCE_BYTES)

/* This side either writes a ring or reads it. */
struct ring {
    char *bytes;
    size_t size;
    struct shared_cursors *shared;
    uint64_t own;   /* this side's cursor: the shared one is only ever a copy of it */
    uint64_t other; /* the other side's, as last seen and checked */

    char *annex;
    size_t annex_filled;    /* by this side */
    uint64_t annex_read_at; /* the reader's cursor once it has taken all of that */

    size_t attached_bytes; /* these two are the same for attachments */
    uint64_t attached_read_at;
};

struct annex_place {
    uint32_t offset;
    uint32_t size;
};

/* A large record's body, which has come over the bell ahead of its place in a ring. */
struct attachment {
    uint64_t serial;
    struct span mapping;
    TAILQ_ENTRY(attachment) entry;
};

struct channel {
    struct shared *shared;
    struct shared_side *me;
    struct shared_side *peer;
    struct ring rings[RING_COUNT];
    unsigned full_rings; /* a mask of those where a put found no room */
    bool has_put;        /* since the last channel_wake */
    bool has_got;

    int bell_fd;
    uint64_t attachments_sent;
    size_t attachment_count;
    TAILQ_HEAD(, attachment) attachments;
};

/* False if there is no room. */
bool annex_put(struct ring *ring, const struct span *parts, size_t part_count, size_t size,
               struct annex_place *place);
enum channel_result annex_get(const struct ring *ring, struct annex_place place,
                              struct record_storage *storage);

/* Sends a large record's sealed memfd over the bell, and gives the serial by which to claim it. */
enum channel_result attachment_send(struct channel *channel, int fd, uint64_t *serial);
enum channel_result attachment_claim(struct channel *channel, uint64_t serial,
                                     struct span *mapping);
void attachment_discard_all(struct channel *channel);

#endif
