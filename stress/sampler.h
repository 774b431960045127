/* sampler.h: the server's memory and descriptors over time, as /proc shows them. */
#ifndef MW_STRESS_SAMPLER_H
#define MW_STRESS_SAMPLER_H

#include <jansson.h>

/* Has a sample taken if one is due. Reading /proc is slow, so that is done on a thread. */
void sampler_tick(void);

/* Waits for the sample that is being taken. */
void sampler_finish(void);

/* Compares the start and the end of the last router's time under load. */
void sampler_check_growth(void);

/* [{seconds, supervisor, router, workers, descriptors, processes}], with sizes in bytes. */
json_t *sampler_list(void);

#endif
