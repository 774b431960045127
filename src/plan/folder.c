/* folder.c: make and remove private pools' folders. Runs in `mwpool run`, which keeps a lock on
 * each of its own; so one with no lock on it is what a killed command has left. */
#include "plan/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/paths.h"
#include "plan/console.h"

#define PREFIX "mwpool-run."
#define MARK "claimed" /* made once the lock is held, so that a brand-new folder is left alone */

/* A descriptor that holds the folder's lock, or -1. */
static int lock(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0)
        fd_close(&fd);
    return fd;
}

static void remove_tree(const char *path, enum log_level complaint)
{
    if (!paths_remove_tree(path))
        console_say(complaint, "cannot remove %s: %s", path, strerror(errno));
}

static void remove_if_abandoned(const char *path)
{
    char *mark = xasprintf("%s/" MARK, path);
    struct stat stat;
    bool is_ours = lstat(path, &stat) == 0 && stat.st_uid == geteuid() && access(mark, F_OK) == 0;
    int fd = is_ours ? lock(path) : -1;

    if (fd >= 0)
        remove_tree(path, LEVEL_DEBUG);
    fd_close(&fd);
    free(mark);
}

bool folder_create(struct folder *folder)
{
    char *path = xasprintf("%s/" PREFIX "XXXXXX", paths_temporary());

    paths_visit(paths_temporary(), PREFIX "??????", remove_if_abandoned);
    if (mkdtemp(path) == NULL) {
        free(path);
        return false;
    }
    *folder = (struct folder){path, lock(path)};
    /* Without a lock or a mark it serves as well, but outlasts a kill. */
    if (folder->lock_fd >= 0)
        (void)mkdirat(folder->lock_fd, MARK, S_IRWXU);
    return true;
}

void folder_remove(struct folder *folder)
{
    if (folder->path == NULL)
        return;
    remove_tree(folder->path, LEVEL_WARNING);
    fd_close(&folder->lock_fd);
    free(folder->path);
    folder->path = NULL;
}
