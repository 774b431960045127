/* methods.h: the driver's `learn_methods`. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_METHODS_H
#define MW_SERVICES_JOBS_JETSTREAM_METHODS_H

#include <stdbool.h>

void methods_learn(bool afresh, void (*done)(void *context, bool learned), void *context);

#endif
