/* spool_folder.c: keep a folder for this gateway's spool, and remove those of dead gateways. Runs
 * in the gateway. Each locks its own, since a successor may start while it still serves. A listener
 * need not have the same number at the next start, so every listener's are swept. */
#include "services/gateway/site/spool_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <mwpool/worker.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "services/gateway/settings.h"

#define FOLDER_PREFIX "spool-"
#define SWEEP_NS SECOND /* for as long as a predecessor lives */

static struct ev_loop *main_loop;
static ev_timer sweeper;
static char *own_path; /* the listener's spool_dir, a dot and our pid */
static int locked = -1;

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Where the file system has no locks, the pid in its name must tell. */
static bool is_in_use(int folder, const char *name)
{
    const char *dot = strchr(name, '.');

    if (flock(folder, LOCK_EX | LOCK_NB) == 0)
        return false;
    return errno == EWOULDBLOCK || (dot != NULL && kill((pid_t)strtol(dot + 1, NULL, 10), 0) == 0);
}

/* False if its gateway lives. */
static bool remove_folder(int state, const char *name)
{
    int fd = openat(state, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    const bool lives = fd >= 0 && is_in_use(fd, name);
    DIR *folder = fd >= 0 && !lives ? fdopendir(fd) : NULL;

    if (folder == NULL) {
        fd_close(&fd);
        return !lives;
    }
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;)
        if (starts_with(entry->d_name, SPOOL_FILE_PREFIX))
            (void)unlinkat(fd, entry->d_name, 0); /* a failure shows in the folder's removal */
    if (unlinkat(state, name, AT_REMOVEDIR) != 0 && errno != ENOENT)
        mw_log(NULL, MW_LOG_WARNING, "cannot remove %s from the state folder: %s", name,
               strerror(errno));
    closedir(folder);
    return true;
}

static bool is_predecessors(const char *name)
{
    const char *own = strrchr(own_path, '/') + 1;

    return strncmp(name, own, strcspn(own, ".") + 1) == 0 && strcmp(name, own) != 0;
}

/* Once more later, if a predecessor may yet be killed and leave something. */
static void sweep(void)
{
    char *path = xstrdup(own_path);
    DIR *state = opendir(dirname(path));

    free(path);
    ev_timer_stop(main_loop, &sweeper);
    if (state == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(state)) != NULL;)
        if (starts_with(entry->d_name, FOLDER_PREFIX) &&
            !remove_folder(dirfd(state), entry->d_name) && is_predecessors(entry->d_name))
            ev_timer_again(main_loop, &sweeper);
    closedir(state);
}

static void on_sweep(struct ev_loop *loop UNUSED, ev_timer *watcher UNUSED, int events UNUSED)
{
    sweep();
}

/* If that fails, so does the folder's own mkdir. */
static void make_parents(void)
{
    char *path = xstrdup(own_path);

    for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU);
    }
    free(path);
}

/* If another's sweep gets in before the lock, the folder vanishes and is made again. */
void spool_folder_make(void)
{
    make_parents();
    if (mkdir(own_path, S_IRWXU) != 0 && errno != EEXIST)
        mw_log(NULL, MW_LOG_ERROR, "cannot keep a large body or reply in %s: %s", own_path,
               strerror(errno));
    fd_close(&locked);
    locked = open(own_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (locked >= 0)
        (void)flock(locked, LOCK_EX | LOCK_NB);
}

const char *spool_folder_path(void)
{
    return own_path;
}

void spool_folder_open(struct ev_loop *loop)
{
    main_loop = loop;
    own_path = xasprintf("%s.%d", settings.site.spool_dir, (int)getpid());
    ev_timer_init(&sweeper, on_sweep, 0, clock_seconds(SWEEP_NS));
    sweep();
    spool_folder_make();
}

/* What cannot be removed is the next gateway's to report. */
void spool_folder_close(void)
{
    ev_timer_stop(main_loop, &sweeper);
    (void)rmdir(own_path);
    fd_close(&locked);
    free(own_path);
    own_path = NULL;
}
