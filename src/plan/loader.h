/* loader.h: the state of one load, and the steps that spend from its allowance. For load.c. */
#ifndef MW_PLAN_LOADER_H
#define MW_PLAN_LOADER_H

#include "plan/fill.h"
#include "plan/load.h"

struct loader {
    const struct loading *loading;
    struct buf *why;
    json_t *pasted; /* the tokens that its files have used */
    size_t actors;
    size_t files;
    size_t bytes;
};

/* Says what is wrong at an actor's place. Returns false. */
bool loader_refuse(struct loader *loader, const struct actor *actor, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Accounts for one more value of this size. */
bool loader_spend(struct loader *loader, const struct actor *actor, size_t bytes);

/* A copy of a value with the contexts filled in, in its keys too; NULL after a refusal. */
json_t *loader_fill(struct loader *loader, const struct actor *actor, const json_t *value,
                    const struct scope *contexts, enum fill_step last_step);

/* The contents of a file or a URL that `actor` names; NULL after a refusal. */
json_t *loader_read(struct loader *loader, const struct actor *actor, const char *name,
                    const json_t *tokens);

/* schema.c. Checks the keys of a definition and of all inside it. This is apart from building,
 * which never sees the acts of a group whose file of contexts is empty. */
bool schema_check_actor(struct loader *loader, struct actor *place, const json_t *definition);
bool schema_check_options(struct loader *loader, const struct actor *actor); /* of a built-in one */

#endif
