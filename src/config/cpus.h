/* cpus.h: how many CPUs this process can keep busy. */
#ifndef MW_CONFIG_CPUS_H
#define MW_CONFIG_CPUS_H

#include <stdint.h>

/* The lesser of its CPU set and its cgroups' quota. */
uint32_t cpus_usable(void);

/* The tightest quota, rounded up, on the groups that `membership` (a /proc/PID/cgroup) names or
 * on their ancestors under `mount`; UINT32_MAX if there is none. */
uint32_t cpus_quota(const char *membership, const char *mount);

#endif
