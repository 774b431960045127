/* channel.h: the shared memory between the router and one worker, and the socket beside it.
 *
 * Three rings carry records, each in one direction. The socket, the bell, wakes a side that
 * sleeps and carries the memfds of the very largest records. Each side keeps its own cursors
 * and copies a record out before looking at it, so nothing that the other side writes can do more
 * than make channel_get say CHANNEL_CORRUPT. A side that has threads brings its own lock. */
#ifndef MW_CHANNEL_CHANNEL_H
#define MW_CHANNEL_CHANNEL_H

#include "base/buf.h"
#include "channel/page.h"

enum ring_id {
    RING_REQUESTS, /* router to worker: offers */
    RING_CONTROL,  /* router to worker: everything else */
    RING_OUT,      /* worker to router */
    RING_COUNT,
};

enum channel_side {
    SIDE_ROUTER,
    SIDE_WORKER,
    SIDE_WATCHER, /* only the page and the evidence area; it has no bell */
};

enum channel_result {
    CHANNEL_OK,
    CHANNEL_AGAIN,   /* nothing to get, or no room to put; the bell rings when that changes */
    CHANNEL_FAILED,  /* a large record could not be sent; see errno */
    CHANNEL_CORRUPT, /* the other side broke the rules */
};

enum {
    RECORD_INLINE_MAX = 32 * 1024,
    OFFER_SLOTS = 128, /* offers whose status the router has not yet seen */
    JOB_WORDS = 16384,
};

/* Where the body of a record too large for the scratch space is, until record_release. */
struct record_storage {
    struct span bytes;
    bool mapped; /* rather than allocated */
};

struct record {
    uint32_t type;    /* enum record_type */
    uint64_t id;      /* an attempt or a call, as the type says */
    struct span body; /* aligned for any head; in the scratch space, or in `storage` */
    struct record_storage storage;
};

struct record_scratch {
    _Alignas(16) char bytes[RECORD_INLINE_MAX];
};

struct channel;

/* In the supervisor: new sealed memory, as a close-on-exec descriptor; -1 with errno. */
int channel_make_memory(void);

/* Maps the memory, which a fork does not inherit, and takes over `bell_fd` (a SOCK_SEQPACKET
 * socket, or -1) even on failure. `memory_fd` stays the caller's. NULL with errno, which is
 * EPROTO for another CHANNEL_LAYOUT. */
struct channel *channel_open(int memory_fd, int bell_fd, enum channel_side side);
void channel_close(struct channel **channelp);

struct status_page *channel_page(const struct channel *channel);
int channel_bell_fd(const struct channel *channel);

/* EVIDENCE_BYTES, page-aligned, and the last bytes of the memory: so a write(2) to the memory's
 * descriptor, from an offset inside them, stops at their end. */
void *channel_evidence(const struct channel *channel);
size_t channel_evidence_offset(void);

/* For the watchdog: whether the worker has records to read. `progress` changes when it reads. */
bool channel_worker_has_input(const struct channel *channel, uint64_t *progress);

/* Publishes a record whose body is the parts, joined. Follow a batch with channel_wake. */
enum channel_result channel_put(struct channel *channel, enum ring_id ring, uint32_t type,
                                uint64_t id, const struct span *parts, size_t part_count);

/* The same, for a body that goes to many channels. If it needs a memfd, all get the same one: start
 * `memfd` as -1, and close it after the last. */
enum channel_result channel_put_shared(struct channel *channel, enum ring_id ring, uint32_t type,
                                       uint64_t id, struct span whole, int *memfd);

/* Takes the next record. Follow a batch with channel_wake: the other side may wait for room. */
enum channel_result channel_get(struct channel *channel, enum ring_id ring, struct record *record,
                                struct record_scratch *scratch);
void record_release(struct record *record);

/* Gives back the memory that large records used, once they have been read. Call it a while after
 * the last one: using that memory again costs as much as it did the first time. */
void channel_trim(struct channel *channel);
bool channel_can_trim(const struct channel *channel);

/* Whether channel_get would find something. No system call. */
bool channel_has_input(const struct channel *channel, enum ring_id ring);

/* Rings the bell if the other side sleeps and has reason to wake; else no system call. */
void channel_wake(struct channel *channel);

/* The same, for records that can wait a millisecond: no system call either if the other side has
 * promised to look. A later channel_wake still rings for them. */
void channel_wake_lazily(struct channel *channel);

/* Makes that promise, or ends it. It is kept by a channel_sleep after each millisecond of it, and
 * after its end. */
void channel_promise_look(struct channel *channel, bool promises);

/* Asks for the bell, before a poll on it. False, and the caller must not sleep, if one of `rings`
 * (a mask of 1 << ring_id) has input or there is new room after a CHANNEL_AGAIN. */
bool channel_sleep(struct channel *channel, unsigned rings);

/* Says that the bell is not needed until the next channel_sleep. */
void channel_rise(struct channel *channel);

/* Call when the bell is readable. CHANNEL_FAILED means that the other side has closed it. */
enum channel_result channel_hear(struct channel *channel);

/* An offer is decided by one compare-and-swap on its slot, which holds the attempt's id. */
enum offer_status {
    OFFER_OPEN,
    OFFER_STARTED,
    OFFER_GARBLED, /* may have run, and the channel is corrupt */
};

void offer_open(struct channel *channel, unsigned slot, uint64_t attempt);
bool offer_start(struct channel *channel, unsigned slot, uint64_t attempt, int64_t now_ns);

/* True proves that the attempt never started and never will. */
bool offer_revoke(struct channel *channel, unsigned slot, uint64_t attempt);

/* `started_ns` is the worker's word, to be bounded by the caller. */
enum offer_status offer_status(const struct channel *channel, unsigned slot, uint64_t attempt,
                               int64_t *started_ns);

/* Each job that a service has sent has a word in the service's memory, which names its offer while
 * that may have started. So what the router knows of it outlasts the router. */
void job_word_open(struct channel *service, unsigned word);

/* Between offer_open and the offer's record. False if the service has closed the word. */
bool job_word_offer(struct channel *service, unsigned word, unsigned slot, uint64_t attempt);

/* Its offer was revoked, or had no effect. */
void job_word_revoke(struct channel *service, unsigned word, unsigned slot, uint64_t attempt);

/* True proves that the job never started and never will. */
bool job_word_close(struct channel *service, unsigned word);

/* In place of a lost router: revokes those of the service's jobs that lie unstarted on `workers`.
 */
void job_words_recall(struct channel *service, struct channel *const *workers, size_t count);

#endif
