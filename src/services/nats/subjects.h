/* subjects.h: put users' names into NATS subjects. Safe from any thread. */
#ifndef MW_SERVICES_NATS_SUBJECTS_H
#define MW_SERVICES_NATS_SUBJECTS_H

#include <stdbool.h>

/* Whether `name` can follow a dot in a subject, and then means only itself. */
bool subject_can_hold(const char *name);

/* `name` as one word of a subject, a key or a consumer's name: other bytes become =XX. The caller
 * frees it. */
char *subject_word(const char *name);

#endif
