/* mirror.h: publish the events that the listener names. */
#ifndef MW_SERVICES_NATS_MIRROR_H
#define MW_SERVICES_NATS_MIRROR_H

#include <stdbool.h>

/* Subscribes to what the settings now name, and to nothing else. If false, see mw_last_error. */
bool mirror_update(void);

#endif
