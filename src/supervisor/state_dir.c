/* state_dir.c: make and lock the state folder. Runs in the supervisor. Owns its descriptors. */
#include "supervisor/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "config/site_folders.h"

static struct {
    int fd;
    int file_lock_fd, folder_lock_fd;
} state_dir = {-1, -1, -1};

static bool gives_away(const struct config_user *user)
{
    return user->name != NULL && geteuid() == 0;
}

static bool make_folder(const char *path, const struct config_user *user)
{
    char *parent = xstrdup(path);

    /* If one of these fails, the last mkdir says why. */
    for (char *slash = strchr(parent + 1, '/'); slash != NULL && slash[1] != '\0';
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(parent, 0755);
        *slash = '/';
    }
    free(parent);
    if (mkdir(path, S_IRWXU) < 0)
        return errno == EEXIST;
    return !gives_away(user) || lchown(path, user->uid, user->gid) == 0;
}

/* A record lock, because no child inherits it and the kernel names its holder. */
static bool take_lock(int fd, const char *path, bool is_site_folder)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

    if (fcntl(fd, F_SETLK, &lock) == 0)
        return true;
    if (errno != EAGAIN && errno != EACCES)
        log_error("cannot lock the state folder %s: %s", path, strerror(errno));
    else if (fcntl(fd, F_GETLK, &lock) == 0 && lock.l_pid > 0)
        log_error("the state folder %s is in use by another server, pid %d; stop that, or give "
                  "this one its own %s",
                  path, lock.l_pid,
                  is_site_folder ? "--bind, since that is the same site at the same address"
                                 : "--state-dir");
    else
        log_error("the state folder %s is in use by another server", path);
    return false;
}

/* The lock's file can be removed while its server runs, so the folder itself is locked too. Not
 * every file system can do that. */
static bool lock_folder(const char *path)
{
    state_dir.folder_lock_fd = openat(state_dir.fd, ".", O_RDONLY | O_CLOEXEC);
    if (flock(state_dir.folder_lock_fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return true;
    log_error("the state folder %s is in use by another server", path);
    return false;
}

bool state_dir_lock(const struct config *config)
{
    const char *path = config->state_dir;

    if (!make_folder(path, &config->user)) {
        log_error("cannot make the state folder %s: %s", path, strerror(errno));
        return false;
    }
    state_dir.fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (state_dir.fd >= 0)
        state_dir.file_lock_fd = openat(
            state_dir.fd, "lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (state_dir.file_lock_fd < 0) {
        log_error("cannot use the state folder %s: %s", path, strerror(errno));
        return false;
    }
    return take_lock(state_dir.file_lock_fd, path, config->has_site_folder) && lock_folder(path);
}

void state_dir_release(void)
{
    fd_close(&state_dir.folder_lock_fd);
    fd_close(&state_dir.file_lock_fd);
    fd_close(&state_dir.fd);
}

static void make_link(const char *name, const char *directory)
{
    (void)unlinkat(state_dir.fd, name, 0);
    if (symlinkat(directory, state_dir.fd, name) != 0)
        log_warning("cannot link the state folder to %s: %s", directory, strerror(errno));
}

void state_dir_link_site(const struct config *config)
{
    make_link(SITE_FOLDER_PROJECT, config->site_project);
    make_link(SITE_FOLDER_START, config->site_start);
}

int state_dir_fd(void)
{
    return state_dir.fd;
}

char *state_dir_path(void)
{
    char link[32], path[PATH_MAX];

    (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", state_dir.fd);

    const ssize_t size = readlink(link, path, sizeof(path));
    return size > 0 && (size_t)size < sizeof(path) ? xmemdup(path, (size_t)size) : NULL;
}
