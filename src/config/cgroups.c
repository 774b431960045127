/* cgroups.c: walk from this process's control groups to the top. Runs in the supervisor. */
#include "config/cgroups.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"

const char *cgroup_read(const char *folder, const char *name, struct buf *file)
{
    char *path = xasprintf("%s/%s", folder, name);

    buf_clear(file);
    (void)file_read(path, 64 * KIB, file); /* then it sets no limit */
    free(path);
    return buf_text(file);
}

/* A container may see its own group at the top of the mount, so the walk goes all the way up. */
static void visit_lineage(const char *mount, const char *controllers, const char *group,
                          cgroup_visitor *visit, void *context)
{
    char *folder = xasprintf("%s/%s/%s", mount, controllers, group);
    const char *top = folder + strlen(mount) + 1 + strlen(controllers);

    for (char *end = strchr(folder, '\0'); end >= top; end = strrchr(folder, '/')) {
        *end = '\0';
        visit(context, folder);
        if (end == top)
            break;
    }
    free(folder);
}

void cgroups_visit(const char *membership, const char *mount, const char *controller,
                   cgroup_visitor *visit, void *context)
{
    struct buf file = {0};

    (void)file_read(membership, MIB, &file);
    buf_append(&file, "", 1);
    for (char *rest = file.failed ? NULL : file.data; rest != NULL;) {
        char *group = strsep(&rest, "\n"); /* ID:CONTROLLERS:GROUP; version 2 names none */

        (void)strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (group != NULL && (controllers[0] == '\0' || strstr(controllers, controller) != NULL))
            visit_lineage(mount, controllers, group, visit, context);
    }
    buf_release(&file);
}
