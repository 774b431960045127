/* folder.c: make and remove private pools' folders. Runs in `mwpool run`, which keeps a lock on
 * each of its own; so one with no lock on it is what a killed command has left. */
#include "plan/folder.h"

#include <dirent.h>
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
#include "base/text.h"
#include "plan/console.h"

#define PREFIX "mwpool-run."
#define MARK "claimed" /* made once the lock is held, so that a brand-new folder is left alone */

enum {
    BASE_BYTES_MAX = 64, /* a socket's path is short */
};

static const char *find_base(void)
{
    const char *base = getenv("TMPDIR");
    bool usable =
        base != NULL && base[0] == '/' && strlen(base) <= BASE_BYTES_MAX && access(base, W_OK) == 0;

    return usable ? base : "/tmp";
}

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

static void remove_if_abandoned(const char *base, const char *name)
{
    char *path = xasprintf("%s/%s", base, name);
    char *mark = xasprintf("%s/" MARK, path);
    struct stat stat;
    bool is_ours = lstat(path, &stat) == 0 && stat.st_uid == geteuid() && access(mark, F_OK) == 0;
    int fd = is_ours ? lock(path) : -1;

    if (fd >= 0)
        remove_tree(path, LEVEL_DEBUG);
    fd_close(&fd);
    free(mark);
    free(path);
}

static void remove_abandoned(const char *base)
{
    DIR *listing = opendir(base);

    if (listing == NULL)
        return;
    for (struct dirent *entry = readdir(listing); entry != NULL; entry = readdir(listing)) {
        if (text_glob(PREFIX "??????", entry->d_name))
            remove_if_abandoned(base, entry->d_name);
    }
    closedir(listing);
}

struct folder *folder_create(void)
{
    const char *base = find_base();
    char *path = xasprintf("%s/" PREFIX "XXXXXX", base);

    remove_abandoned(base);
    if (mkdtemp(path) == NULL) {
        free(path);
        return NULL;
    }

    struct folder *folder = xmalloc(sizeof(*folder));
    *folder = (struct folder){path, lock(path)};
    /* Without a lock or a mark it serves as well, but outlasts a kill. */
    if (folder->lock_fd >= 0)
        (void)mkdirat(folder->lock_fd, MARK, S_IRWXU);
    return folder;
}

void folder_destroy(struct folder **folderp)
{
    struct folder *folder = *folderp;

    if (folder == NULL)
        return;
    *folderp = NULL;
    remove_tree(folder->path, LEVEL_WARNING);
    fd_close(&folder->lock_fd);
    free(folder->path);
    free(folder);
}
