/* schema.h: check the shape of an actor's definition. Each is false with a reason in `why`. */
#ifndef MW_PLAN_SCHEMA_H
#define MW_PLAN_SCHEMA_H

#include "plan/actor.h"

/* Checks the keys of one definition, but not the actors inside it. */
bool schema_check_actor(const json_t *definition, struct buf *why);

/* Checks a built-in actor's options. */
bool schema_check_options(const struct actor_kind *kind, const json_t *options, struct buf *why);

bool schema_has_option(const struct actor_kind *kind, const char *name);

#endif
