/* module.h: what the handlers that mwpool-stress calls have in common. Each first records its run
 * in the witness. They run in the workers of the runner's own pool. */
#ifndef MW_STRESS_MODULE_H
#define MW_STRESS_MODULE_H

#include <ev.h>
#include <mwpool/worker.h>

#include "witness.h"

struct call {
    struct mw_request *request;
    uint64_t argument, serial, hop;
    msgpack_object_bin padding;
    struct plan plan;
    ev_timer timer;
    uint32_t index;           /* of the next item */
    struct mw_stream *source; /* that a pipe reads */
};

#define CALL_RESULT(call)                                                                          \
    MW_ARRAY(mw_int((int64_t)(call)->serial), mw_bytes((call)->padding.ptr, (call)->padding.size))
#define NEXT_PARAMS(call, argument)                                                                \
    MW_ARRAY(mw_int((int64_t)(argument)), mw_int((int64_t)(call)->serial),                         \
             mw_int((int64_t)(call)->hop + 1),                                                     \
             mw_bytes((call)->padding.ptr, (call)->padding.size))

/* Each list ends at an entry with no name. */
extern const struct mw_method stream_methods[], batch_methods[];

/* Reads the arguments and records the run. False if the request has been refused. */
bool call_begin(struct mw_request *request, struct call *call, bool exposed);

/* For a handler that answers later: the call, on the heap. NULL if it has been answered. */
struct call *call_begin_deferred(struct mw_request *request);

/* Records the run of a call whose arguments have been read, and fetches its plan. */
void call_record_run(struct call *call, bool exposed);

/* A spare one, if the runner has given the call's slot away. */
struct witness_slot *call_slot(const struct call *call);
struct witness_hop *call_hop(const struct call *call);
struct witness_hop *call_next_hop(const struct call *call);

/* Records the answer of the next hop. If that is an error, fails the call and returns false. */
bool call_hear(const struct call *call, const struct mw_answer *answer);

/* END_FAILS. */
void call_fail_as_planned(const struct call *call);

/* END_CRASHES or END_HANGS, in the name of `request`. */
void call_end_worker(struct mw_request *request, uint8_t ending);

#endif
