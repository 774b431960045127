/* cgroups.h: find the control groups that limit this process, of either version. */
#ifndef MW_CONFIG_CGROUPS_H
#define MW_CONFIG_CGROUPS_H

#include "base/buf.h"

#define CGROUPS_MEMBERSHIP "/proc/self/cgroup"
#define CGROUPS_MOUNT "/sys/fs/cgroup"

typedef void cgroup_visitor(void *context, const char *folder);

/* Visits each group that `membership` (a /proc/PID/cgroup) names and that may have `controller`,
 * and their ancestors under `mount`. A folder need not exist. */
void cgroups_visit(const char *membership, const char *mount, const char *controller,
                   cgroup_visitor *visit, void *context);

/* One of a group's files, as text that lasts as long as `file`; "" if there is none. */
const char *cgroup_read(const char *folder, const char *name, struct buf *file);

#endif
