/* page.h: the start of a child's shared memory: the status page, by which others see what it is
 * doing without asking, and the evidence area, where it leaves its stacks. A worker can overwrite
 * any of it, so readers bound every value and never rely on a NUL. The router and each template
 * have the same memory, and leave the rings unused. */
#ifndef MW_CHANNEL_PAGE_H
#define MW_CHANNEL_PAGE_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/util.h"
#include "wire/gateway_figures.h"

/* Raise this with any change to the shared memory, the records or the link messages. A child that
 * finds another number refuses to boot, which is what happens to a binary upgraded on disk. */
#define CHANNEL_LAYOUT UINT64_C(0x6d77706f6f6c0009)

#define EVIDENCE_BYTES (1024 * KIB) /* untouched, and so free, until there is something to say */

struct status_page {
    uint64_t layout;

    /* Stamped when the loop leaves poll and whenever `holder` changes; 0 while it is in poll.
     * While booting and closing, stamped at the start of each step; NEVER for a step of a close
     * that needs all the time that is left. */
    _Atomic int64_t held_since_ns;
    _Atomic uint64_t holder;    /* the attempt whose code is running, or 0 */
    _Atomic uint64_t served;    /* attempts ended */
    _Atomic uint64_t lingering; /* attempts that do */

    _Atomic uint64_t private_bytes;   /* measured by the worker; 0 until known */
    _Atomic uint64_t allocated_bytes; /* jemalloc's figures; 0 without it */
    _Atomic uint64_t resident_bytes;
    _Atomic uint64_t events_dropped; /* fired with no room in the ring */

    /* Set by the supervisor. The child then starts nothing, and never returns from the signal
     * that takes its stack. */
    _Atomic uint32_t aborted;

    char step[128]; /* while booting or closing, such as: closing resource "db" */

    struct gateway_figures gateway; /* untouched by any other child */
};

/* Says that `attempt` (or nobody, if 0) holds the loop from now on. */
static inline void page_stamp(struct status_page *page, uint64_t attempt, int64_t now_ns)
{
    /* In this order, a reader that sees the new holder never sees the old time. */
    atomic_store_explicit(&page->held_since_ns, now_ns, memory_order_relaxed);
    atomic_store_explicit(&page->holder, attempt, memory_order_release);
}

/* Says that the loop is about to sleep. */
static inline void page_rest(struct status_page *page)
{
    page_stamp(page, 0, 0);
}

#endif
