/* pass.h: run a tree of actors once, dry or for real. */
#ifndef MW_PLAN_PASS_H
#define MW_PLAN_PASS_H

#include "plan/actor.h"

/* Blocks until the tree has ended or a signal has stopped it, then lists the failures. Returns
 * whether it succeeded. */
bool pass_run(struct ev_loop *loop, struct backends *backends, struct actor *root, bool dry);

/* The rest is for leaves. */

bool pass_is_dry(const struct actor *actor);
void pass_say(const struct actor *actor, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Records one failure, of which a leaf may have several. */
void pass_report(struct actor *actor, enum outcome outcome, struct span message);
void pass_finish(struct actor *actor, enum outcome outcome);

/* Both of those. */
void pass_fail(struct actor *actor, enum outcome outcome, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Succeeds after a while. */
void pass_sleep(struct actor *actor, double seconds);

/* Calls the kind's backend, and gives the answer to its `answered`. */
void pass_call(struct actor *actor, const char *method, struct span params);

#endif
