/* cpus.c: count the usable CPUs, so that a container on a large host gets a fitting pool. Runs in
 * the supervisor. */
#include "config/cpus.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "config/file.h"

/* Up to two numbers from a file. Anything else, such as "max" or no file, reads as 0. */
static void read_numbers(const char *folder, const char *name, long long numbers[2])
{
    char *path = xasprintf("%s/%s", folder, name);
    struct buf file = {0};
    char *end = NULL;

    (void)config_read_file(path, KIB, &file);
    numbers[0] = strtoll(buf_text(&file), &end, 10);
    numbers[1] = strtoll(end, NULL, 10);
    buf_release(&file);
    free(path);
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

/* A container may see its own group at the top of the mount, so the walk goes all the way up. */
static uint32_t lineage_quota(const char *mount, const char *controllers, const char *group)
{
    char *folder = xasprintf("%s/%s/%s", mount, controllers, group);
    const char *top = folder + strlen(mount) + 1 + strlen(controllers);
    uint32_t least = UINT32_MAX;

    for (char *end = strchr(folder, '\0'); end >= top; end = strrchr(folder, '/')) {
        *end = '\0';

        uint32_t quota = group_quota(folder);
        least = MIN(least, quota);
        if (end == top)
            break;
    }
    free(folder);
    return least;
}

uint32_t cpus_quota(const char *membership, const char *mount)
{
    struct buf file = {0};
    uint32_t least = UINT32_MAX;

    (void)config_read_file(membership, MIB, &file);
    buf_append(&file, "", 1);
    for (char *rest = file.failed ? NULL : file.data; rest != NULL;) {
        char *group = strsep(&rest, "\n"); /* ID:CONTROLLERS:GROUP; version 2 names none */

        (void)strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (group != NULL && (controllers[0] == '\0' || strstr(controllers, "cpu") != NULL)) {
            uint32_t quota = lineage_quota(mount, controllers, group);

            least = MIN(least, quota);
        }
    }
    buf_release(&file);
    return least;
}

uint32_t cpus_usable(void)
{
    cpu_set_t set;
    long count = sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set)
                                                              : sysconf(_SC_NPROCESSORS_ONLN);
    uint32_t quota = cpus_quota("/proc/self/cgroup", "/sys/fs/cgroup");

    return MIN((uint32_t)MAX(count, 1), quota);
}
