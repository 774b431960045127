/* snapshot.c: pin down a pool's code. Runs in the supervisor. Owns the descriptors that keep it. */
#include "supervisor/children/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/paths.h"

/* What cannot be resolved stays as it is, for the child to fail on and explain. */
static char *resolve(const char *path)
{
    char *real = realpath(path, NULL);

    return real != NULL ? real : xstrdup(path);
}

/* The last part stays: a virtual environment's `python` is a link that must not be followed. */
static char *resolve_folder_of(const char *path)
{
    if (path[0] != '/')
        return xstrdup(path);

    const char *name = strrchr(path, '/') + 1;
    char *folder = xmemdup(path, (size_t)(name - path));
    char *real = resolve(folder);
    char *resolved = paths_join(real, name);

    free(real);
    free(folder);
    return resolved;
}

/* The server's own modules are left to the disk, like the template that they must match. */
static struct snapshot_module keep_module(const char *name)
{
    if (strchr(name, '/') == NULL)
        return (struct snapshot_module){paths_module(name), -1};

    char *path = resolve_folder_of(name);
    return (struct snapshot_module){path, open(path, O_PATH | O_CLOEXEC)};
}

struct snapshot *snapshot_take(const struct config_pool *pool)
{
    struct snapshot *snapshot = xmalloc(sizeof(*snapshot));

    *snapshot = (struct snapshot){
        .holders = 1,
        .directory_fd = -1,
        .source_fd = -1,
        .modules = xcalloc(pool->modules.count, sizeof(*snapshot->modules)),
        .module_count = pool->modules.count,
    };
    if (pool->directory != NULL) {
        snapshot->directory = resolve(pool->directory);
        snapshot->directory_fd = open(snapshot->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    for (size_t i = 0; i < pool->modules.count; i++)
        snapshot->modules[i] = keep_module(pool->modules.items[i]);
    if (pool->python == NULL)
        return snapshot;
    snapshot->python = resolve_folder_of(pool->python);
    snapshot->interpreter = resolve_folder_of(pool->interpreter);
    snapshot->source_fd = memfd_create("mwpool-source", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (snapshot->source_fd < 0)
        snapshot_release(&snapshot);
    return snapshot;
}

struct snapshot *snapshot_hold(struct snapshot *snapshot)
{
    snapshot->holders++;
    return snapshot;
}

void snapshot_release(struct snapshot **snapshotp)
{
    struct snapshot *snapshot = *snapshotp;

    *snapshotp = NULL;
    if (snapshot == NULL || --snapshot->holders > 0)
        return;
    for (size_t i = 0; i < snapshot->module_count; i++) {
        free(snapshot->modules[i].path);
        fd_close(&snapshot->modules[i].fd);
    }
    fd_close(&snapshot->source_fd);
    fd_close(&snapshot->directory_fd);
    free(snapshot->modules);
    free(snapshot->interpreter);
    free(snapshot->python);
    free(snapshot->directory);
    free(snapshot);
}

void snapshot_seal(const struct snapshot *snapshot)
{
    const int seals = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    int fd = snapshot->source_fd;

    if (fd >= 0 && (fcntl(fd, F_GET_SEALS) & seals) != seals && fcntl(fd, F_ADD_SEALS, seals) != 0)
        log_warning("cannot seal the copy of the Python source: %s", strerror(errno));
}
