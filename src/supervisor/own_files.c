/* own_files.c: keep the pid file and the log's file. Runs in the supervisor. */
#include "supervisor/own_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "supervisor/model.h"

#define LOG_MODE 0640

static ino_t pid_inode; /* of the file that we wrote, or 0 */

bool own_files_open_log(void)
{
    const char *path = supervisor.options.log_path;

    if (path == NULL)
        return true;

    /* Without O_NONBLOCK, a pipe with no reader would hold the server for ever. */
    int fd =
        open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_NONBLOCK | O_CLOEXEC, LOG_MODE);
    const bool opened =
        fd >= 0 && fcntl(fd, F_SETFL, O_APPEND) == 0 && dup2(fd, STDERR_FILENO) >= 0;

    if (opened)
        log_open_stderr();
    else
        log_error("cannot open the log file %s: %s", path, strerror(errno));
    fd_close(&fd);
    return opened;
}

/* By a rename, so that no reader finds it empty and no link at that name is followed. */
static bool write_pid(void)
{
    const char *path = supervisor.options.pid_path;

    if (path == NULL)
        return true;

    struct stat file;
    if (lstat(path, &file) == 0 && !S_ISREG(file.st_mode)) {
        log_error("cannot write the pid file %s: what is there is not a plain file", path);
        return false;
    }

    char *draft = xasprintf("%s.XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    const bool written = fd >= 0 && dprintf(fd, "%d\n", getpid()) > 0 && fchmod(fd, 0644) == 0 &&
                         fstat(fd, &file) == 0 && rename(draft, path) == 0;
    if (written)
        pid_inode = file.st_ino;
    else
        log_error("cannot write the pid file %s: %s", path, strerror(errno));
    if (!written && fd >= 0)
        (void)unlink(draft);
    fd_close(&fd);
    free(draft);
    return written;
}

/* Its folder is often root's. Whatever fails here is reported when the log is opened. */
static void give_log_away(const char *path, const struct config_user *user)
{
    struct stat file;

    if (path == NULL || path[0] != '/' || user->name == NULL || geteuid() != 0)
        return;

    int fd =
        open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK | O_CLOEXEC, LOG_MODE);
    if (fd >= 0 && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_nlink == 1 &&
        fchown(fd, user->uid, user->gid) != 0)
        log_warning("cannot give %s to %s: %s", path, user->name, strerror(errno));
    fd_close(&fd);
}

bool own_files_open(void)
{
    const struct config *config = supervisor.config;

    give_log_away(supervisor.options.log_path, &config->user);
    for (size_t i = 0; i < config->listener_count; i++)
        give_log_away(config->listeners[i].site.access_log, &config->user);
    return write_pid() && own_files_open_log();
}

/* After a change of user this may be refused, and the next start replaces the file. */
void own_files_close(void)
{
    struct stat file;

    if (pid_inode != 0 && lstat(supervisor.options.pid_path, &file) == 0 &&
        file.st_ino == pid_inode)
        (void)unlink(supervisor.options.pid_path);
}
