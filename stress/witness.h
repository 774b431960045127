/* witness.h: the file in which handlers record what really ran. The runner and every worker map it,
 * and the server never sees it, so it is evidence that does not rest on the server's word.
 *
 * Every method takes [argument, serial, hop, padding]; a batch's takes that array as its one
 * argument. Those named stress.* answer [serial, padding], or stream items of
 * [serial, the start of the padding, index]. Hop 0 is the runner's request; hop N + 1 is the call
 * that hop N makes. */
#ifndef MW_STRESS_WITNESS_H
#define MW_STRESS_WITNESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    WITNESS_SLOTS = 1 << 18,
    WITNESS_WORKERS = 1 << 18,
    WITNESS_HOPS = 4,
    BATCH_LIMIT = 8,
    BATCH_HALVINGS = 3,    /* from so many down to one */
    FAULT_TIMEOUT_MS = 50, /* of the handlers that never answer */
};

/* What was done to a worker. Each is recorded before it takes effect. */
enum harm {
    HARM_CLOSE = 1,    /* a fault that may keep it from closing, but must cost no other request */
    HARM_FAULT = 2,    /* a fault that ends it, with the deferred work that it holds */
    HARM_SCRIBBLE = 4, /* its channel is overwritten */
    HARM_SIGNAL = 8,   /* the runner killed or stopped it */
};

/* The argument of stress.fork. */
enum fork_action {
    FORK_USE_RESOURCE,
    FORK_TRY_TO_ANSWER,
    FORK_RETURN,
    FORK_EXEC,
    FORK_DETACH,
};

/* How a stream's source ends after its items, or what a batch does about a member. */
enum ending {
    END_WELL,
    END_OTHERWISE, /* the last item is the result; the member is answered ahead of its batch */
    END_FAILS,     /* with an error whose data is the serial */
    END_MISCOUNTS, /* the batch's list has the wrong length */
    END_CRASHES,
    END_HANGS,
};

/* The methods that a nested stream may pass through. The last hop's is a source. */
enum stage {
    STAGE_NONE,
    STAGE_SOURCE,
    STAGE_SOURCE_IN_TURNS,
    STAGE_SOURCE_DEFERRED,
    STAGE_SOURCE_THREAD,
    STAGE_PIPE,
    STAGE_PIPE_DEFERRED,
    STAGE_COLLECTOR,
    STAGE_COUNT,
};

/* What the runner wants of a request's handlers. A zeroed one is a plain call's. */
struct plan {
    uint32_t items;
    uint8_t ending;
    uint8_t stages[WITNESS_HOPS]; /* of each hop */
    bool last_hop_is_batch;       /* of a chain of plain calls */
};

/* Workers are numbered from 1 as they open, because process ids come round again. */
struct witness_worker {
    _Atomic int32_t pid;
    _Atomic uint32_t edition; /* of the settings that it was started with */
    _Atomic uint8_t harm;
    _Atomic uint8_t closes;
    atomic_bool served;
};

struct witness_hop {
    _Atomic uint32_t first_worker, last_worker;
    _Atomic uint8_t runs;
    atomic_bool exposed; /* it is deferred, or is a fault, so HARM_FAULT may cost it its answer */
    /* Of the last run. */
    _Atomic uint32_t items_sent;  /* those that mw_yield has accepted */
    _Atomic uint8_t batch_size;   /* or 0 */
    atomic_bool beside_poison;    /* another member ends the batch's worker */
    atomic_bool miscounted;       /* the batch's list, which has this member's result, is wrong */
    atomic_bool rerun_after_item; /* an earlier run had sent one */
    /* For a nested call, what its caller heard. */
    _Atomic uint32_t items_taken;
    _Atomic uint8_t answers, code;
    atomic_bool started;
};

struct witness_slot {
    _Atomic uint64_t serial;
    _Atomic int64_t stopped_ns; /* when a source found that nobody reads it any more */
    struct plan plan;
    struct witness_hop hops[WITNESS_HOPS];
};

struct witness {
    _Atomic uint64_t stray_serial; /* a request that ran after its slot had been given away */
    _Atomic int64_t scribbled_ns;  /* the latest */
    _Atomic uint64_t scribbles;
    _Atomic uint32_t worker_count;
    _Atomic uint32_t foreign_closes; /* of a resource, by a process that had not opened it */
    struct witness_worker workers[WITNESS_WORKERS];
    struct witness_slot slots[WITNESS_SLOTS];
};

static inline struct witness_slot *witness_slot(struct witness *witness, uint64_t serial)
{
    return &witness->slots[serial % WITNESS_SLOTS];
}

/* How much of the padding an item has. Large and small alternate, since they take different ways
 * through a channel, and must still keep their order. */
static inline uint32_t witness_item_padding(uint32_t padding, uint64_t index)
{
    return padding >> (index % 3 * 3);
}

static inline bool witness_ending_is_fatal(uint8_t ending)
{
    return ending == END_CRASHES || ending == END_HANGS;
}

static inline struct witness_worker *witness_worker(struct witness *witness, uint32_t number)
{
    return &witness->workers[number % WITNESS_WORKERS];
}

#endif
