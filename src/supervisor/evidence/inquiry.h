/* inquiry.h: get one process's stacks as text, from a helper, without waiting.
 *
 * A helper first captures addresses, which is quick and cannot be put off. Giving them names takes
 * far more CPU and memory, so helpers take turns at that, at a low priority. One that gets no turn
 * in time, or fails, leaves the stack as files and offsets. */
#ifndef MW_SUPERVISOR_EVIDENCE_INQUIRY_H
#define MW_SUPERVISOR_EVIDENCE_INQUIRY_H

#include "supervisor/evidence/incidents.h"

struct inquiries;
struct inquiry;

/* Neither comes from within inquiry_start. */
struct inquiry_hooks {
    /* The process is no longer needed. Once, within EVIDENCE_LIMIT_NS. May be NULL. */
    void (*released)(void *owner);

    /* Once, last. `stack` says why if there is none; `place` may be "". */
    void (*finished)(void *owner, const char *stack, const char *place);
};

struct inquiries *inquiries_create(struct ev_loop *loop);

/* Calls no hook. */
void inquiries_destroy(struct inquiries **inquiriesp);

struct inquiry *inquiry_start(struct inquiries *inquiries, const struct subject *subject,
                              const struct inquiry_hooks *hooks, void *owner);

/* Somebody waits for this one: it has the next turn. */
void inquiry_hurry(struct inquiry *inquiry);

/* Without the loop: finishes every inquiry, by the deadline. */
void inquiries_finish(struct inquiries *inquiries, int64_t deadline_ns);

struct helpers *inquiries_helpers(const struct inquiries *inquiries);

#endif
