/* mix.h: the requests that scenarios choose from. */
#ifndef MW_STRESS_MIX_H
#define MW_STRESS_MIX_H

#include "requests.h"

extern const struct method method_work, method_defer, method_nest, method_relay, method_fork;
extern const struct method method_again, method_defer_again; /* idempotent */

/* Every fault.* method; the list ends at an entry with no name. */
extern const struct method mix_faults[];

/* Blocking or deferred, idempotent or not, mostly small and quick, sometimes with a deadline. */
void mix_ordinary(struct request_spec *spec);

/* One time in `gap`, makes the request a fault, each in its turn. */
bool mix_fault(struct request_spec *spec, uint32_t gap);

/* A chain of up to three nested calls. */
void mix_nested(struct request_spec *spec);

#endif
