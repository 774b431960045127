/* dump.h: get one process's stacks as text, from a helper, without waiting.
 *
 * A helper first captures addresses, which is quick and cannot be put off. Giving them names takes
 * far more CPU and memory, so helpers take turns at that, at a low priority. One that gets no turn
 * in time, or fails, leaves the stack as files and offsets. */
#ifndef MW_SUPERVISOR_EVIDENCE_DUMP_H
#define MW_SUPERVISOR_EVIDENCE_DUMP_H

#include "supervisor/evidence/incidents.h"

struct dumps;
struct dump;

/* Neither comes from within dump_start. */
struct dump_hooks {
    /* The process is no longer needed. Once, within EVIDENCE_LIMIT_NS. May be NULL. */
    void (*released)(void *owner);

    /* Once, last. `stack` says why if there is none; `place` may be "". */
    void (*finished)(void *owner, const char *stack, const char *place);
};

struct dumps *dumps_create(struct ev_loop *loop);

/* As incidents_await_every_stack and incidents_are_behind. */
void dumps_await_all(struct dumps *dumps, size_t subjects);
bool dumps_are_behind(const struct dumps *dumps);

/* Calls no hook. */
void dumps_destroy(struct dumps **dumpsp);

struct dump *dump_start(struct dumps *dumps, const struct subject *subject,
                        const struct dump_hooks *hooks, void *owner);

/* Somebody waits for this one: it has the next turn. */
void dump_hurry(struct dump *dump);

/* The stack without names, once that has come; else NULL. */
char *dump_stack_so_far(const struct dump *dump);

/* Without the loop: finishes every dump, by the deadline. */
void dumps_finish(struct dumps *dumps, int64_t deadline_ns);

#endif
