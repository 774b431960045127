/* mix.h: the requests that scenarios choose from. */
#ifndef MW_STRESS_MIX_H
#define MW_STRESS_MIX_H

#include "requests.h"

extern const struct method method_work, method_defer, method_nest, method_relay, method_fork;
extern const struct method method_again, method_defer_again; /* idempotent */
extern const struct method method_batch, method_batch_again;

/* From 0 to `sides` - 1, from the requests' own generator. */
uint32_t mix_below(uint32_t sides);

/* Every fault.* method; the list ends at an entry with no name. */
extern const struct method mix_faults[];

/* Blocking or deferred, idempotent or not, mostly small and quick, sometimes with a deadline. */
void mix_ordinary(struct request_spec *spec);

/* One time in `gap`, makes the request a fault, each in its turn. */
bool mix_fault(struct request_spec *spec, uint32_t gap);

/* A chain of up to three nested calls, of which the last may join a batch. */
void mix_nested(struct request_spec *spec);

/* A member of a batch, which may have a deadline, fail by itself, or be read as a stream. */
void mix_batch(struct request_spec *spec);

/* One time in `gap`, makes the request a member that crashes, wedges or miscounts its batch. */
bool mix_batch_fault(struct request_spec *spec, uint32_t gap);

/* ---- mix_streams.c ---- */

/* A stream of any length, from any kind of source, to any reader that goes on reading. */
void mix_stream(struct request_spec *spec);

/* The same, through up to three handlers that pass its items on. One in `flood_gap` is large enough
 * to be held. */
void mix_nested_stream(struct request_spec *spec, uint32_t flood_gap);

/* A stream of few items, which lasts for one and a half times the pool's timeout. */
void mix_long_stream(struct request_spec *spec);

/* One time in `gap`, makes the request a stream whose source crashes or wedges after its items. */
bool mix_stream_fault(struct request_spec *spec, uint32_t gap, bool nested);

/* One time in `gap`, in the first half of the run, makes it a long stream, or one whose reader
 * stalls. run.send_timeout_ns must be short. */
bool mix_lingering_stream(struct request_spec *spec, const struct connection *conn, uint32_t gap);

#endif
