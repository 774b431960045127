/* clock.h: the time, as the store keeps it and as its methods give it. */
#ifndef MW_SERVICES_JOBS_CLOCK_H
#define MW_SERVICES_JOBS_CLOCK_H

#include <mwpool/worker.h>

#include "services/common/clock.h"

#define NEVER INT64_MAX
#define SECOND_MS INT64_C(1000)
#define YEAR_MS (SECOND_MS * 3600 * 24 * 365)

int64_t steady_us(void); /* for what is not stored */

/* A time as the methods give and take it: seconds since 1970. 0 stands for none, and is nil. */
msgpack_object time_value(int64_t ms);
int64_t time_ms(double seconds);

#endif
