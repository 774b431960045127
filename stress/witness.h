/* witness.h: the file in which handlers record what really ran. The runner and every worker map it,
 * and the server never sees it, so it is evidence that does not rest on the server's word.
 *
 * Every method takes [argument, serial, hop, padding], and those named stress.* answer
 * [serial, padding]. Hop 0 is the runner's request; hop N + 1 is the call that hop N makes. */
#ifndef MW_STRESS_WITNESS_H
#define MW_STRESS_WITNESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    WITNESS_SLOTS = 1 << 18,
    WITNESS_WORKERS = 1 << 18,
    WITNESS_HOPS = 4,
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
    /* For a nested call, what its caller heard. */
    _Atomic uint8_t answers, code;
    atomic_bool started;
};

struct witness_slot {
    _Atomic uint64_t serial;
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

static inline struct witness_worker *witness_worker(struct witness *witness, uint32_t number)
{
    return &witness->workers[number % WITNESS_WORKERS];
}

#endif
