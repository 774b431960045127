/* cpus.c: count the usable CPUs, so that a container on a large host gets a fitting pool. Runs in
 * the supervisor. */
#include "config/cpus.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "config/cgroups.h"

/* Up to two numbers from a file. Anything else, such as "max" or no file, reads as 0. */
static void read_numbers(const char *folder, const char *name, long long numbers[2])
{
    struct buf file = {0};
    char *end = NULL;

    numbers[0] = strtoll(cgroup_read(folder, name, &file), &end, 10);
    numbers[1] = strtoll(end, NULL, 10);
    buf_release(&file);
}

static uint32_t group_quota(const char *folder)
{
    long long limit[2];
    long long period[2];

    read_numbers(folder, "cpu.max", limit);
    if (limit[0] <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", limit);
        read_numbers(folder, "cpu.cfs_period_us", period);
        limit[1] = period[0];
    }
    if (limit[0] <= 0 || limit[1] <= 0)
        return UINT32_MAX;
    return (uint32_t)MIN((limit[0] - 1) / limit[1] + 1, UINT32_MAX);
}

static void tighten(void *context, const char *folder)
{
    uint32_t *least = context;
    uint32_t quota = group_quota(folder);

    *least = MIN(*least, quota);
}

uint32_t cpus_quota(const char *membership, const char *mount)
{
    uint32_t least = UINT32_MAX;

    cgroups_visit(membership, mount, "cpu", tighten, &least);
    return least;
}

uint32_t cpus_usable(void)
{
    cpu_set_t set;
    long count = sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set)
                                                              : sysconf(_SC_NPROCESSORS_ONLN);
    uint32_t quota = cpus_quota(CGROUPS_MEMBERSHIP, CGROUPS_MOUNT);

    return MIN((uint32_t)MAX(count, 1), quota);
}
