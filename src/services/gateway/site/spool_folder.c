/* spool_folder.c: make and sweep the spools' folders. Runs in the gateway. Owns a shared lock on
 * its own, since another may start while it still serves. Their names differ only in a number,
 * which a listener need not have again at the next start; so each gateway sweeps them all. */
#include "services/gateway/site/spool_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <mwpool/worker.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "services/gateway/settings.h"

#define FOLDER_PREFIX "spool-"

static int claimed = -1;

static bool is_named(const struct dirent *entry, const char *prefix)
{
    return strncmp(entry->d_name, prefix, strlen(prefix)) == 0;
}

/* Where the file system has no locks, none counts as claimed. */
static void sweep(int state, const char *name)
{
    int fd = openat(state, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const bool is_free = fd >= 0 && (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK);
    DIR *folder = is_free ? fdopendir(fd) : NULL;

    if (folder == NULL) {
        fd_close(&fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;)
        if (is_named(entry, SPOOL_FILE_PREFIX) && unlinkat(fd, entry->d_name, 0) != 0 &&
            errno != ENOENT)
            mw_log(NULL, MW_LOG_ERROR, "cannot remove %s/%s from the state folder: %s", name,
                   entry->d_name, strerror(errno));
    closedir(folder);
}

void spool_folders_sweep(void)
{
    char *path = xstrdup(settings.site.spool_dir);
    DIR *state = opendir(dirname(path));

    free(path);
    if (state == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(state)) != NULL;)
        if (is_named(entry, FOLDER_PREFIX))
            sweep(dirfd(state), entry->d_name);
    closedir(state);
}

/* With those above it. If that fails, so does the open. */
static void make_folder(void)
{
    char *path = xasprintf("%s/", settings.site.spool_dir);

    for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU);
    }
    free(path);
}

/* It waits only for another gateway's sweep, and the watchdog bounds both. */
void spool_folder_claim(void)
{
    make_folder();
    fd_close(&claimed);
    claimed = open(settings.site.spool_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (claimed < 0)
        mw_log(NULL, MW_LOG_ERROR, "cannot keep a large body or reply in %s: %s",
               settings.site.spool_dir, strerror(errno));
    else
        (void)flock(claimed, LOCK_SH);
}
