/* state_dir.c: make and lock the state folder. Runs in the supervisor. */
#include "supervisor/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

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
static bool take_lock(int fd, const char *path)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

    if (fcntl(fd, F_SETLK, &lock) == 0)
        return true;
    if (errno != EAGAIN && errno != EACCES)
        log_error("cannot lock the state folder %s: %s", path, strerror(errno));
    else if (fcntl(fd, F_GETLK, &lock) == 0 && lock.l_pid > 0)
        log_error("the state folder %s is in use by another server, pid %d; stop that, or give "
                  "this one its own --state-dir",
                  path, lock.l_pid);
    else
        log_error("the state folder %s is in use by another server", path);
    return false;
}

int state_dir_lock(const char *path, const struct config_user *user)
{
    if (!make_folder(path, user)) {
        log_error("cannot make the state folder %s: %s", path, strerror(errno));
        return -1;
    }

    char *lock_path = xasprintf("%s/" STATE_DIR_LOCK, path);
    int fd = open(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        log_error("cannot use the state folder %s: %s", path, strerror(errno));
    else if (!take_lock(fd, path))
        fd_close(&fd);
    free(lock_path);
    return fd;
}
