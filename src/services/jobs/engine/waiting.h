/* waiting.h: keep the supervisor told how many jobs wait for each method. It knows which methods
 * are served, from the moment of a reload, and names the others. */
#ifndef MW_SERVICES_JOBS_ENGINE_WAITING_H
#define MW_SERVICES_JOBS_ENGINE_WAITING_H

#include "base/buf.h"

/* `count` packs each method's name and then its number. False if it cannot tell now. */
void waiting_open(bool (*count)(struct buf *out));

/* The numbers may have changed. */
void waiting_changed(void);

#endif
