/* subjects.h: put names into NATS subjects, and find them there. Safe from any thread. */
#ifndef MW_SERVICES_NATS_SUBJECTS_H
#define MW_SERVICES_NATS_SUBJECTS_H

#include "base/buf.h"

/* Whether `name` can follow a dot in a subject, and then means only itself. */
bool subject_can_hold(const char *name);

/* `name` as one word of a subject, a key or a consumer's name: other bytes become =XX. The caller
 * frees it. */
char *subject_word(const char *name);

/* What all the reply subjects of one client have in common, cut to its last `limit` bytes. It is
 * never empty, even for an empty subject. */
struct span subject_caller(const char *reply, size_t limit);

#endif
