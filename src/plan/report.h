/* report.h: tell the user how a pass stands: the live tree, and at its end the failures. */
#ifndef MW_PLAN_REPORT_H
#define MW_PLAN_REPORT_H

#include "plan/actor.h"

STAILQ_HEAD(failures, failure);

void report_add(struct failures *failures, const struct actor *actor, enum outcome outcome,
                struct span message);

/* Logs each with its place, and empties the list. */
void report_failures(struct failures *failures, bool dry);

/* Draws the actors that are running. */
void report_draw(const struct actor *root, bool dry);

#endif
