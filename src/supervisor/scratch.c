/* scratch.c: make and remove workers' temporary folders. Runs in the supervisor, and in a helper
 * for a folder with anything in it, since that may take any time. */
#include "supervisor/scratch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/title.h"
#include "supervisor/process.h"

#define FOLDER_PREFIX "mwpool-worker."
#define MARKED_BYTES_MAX MIB /* what does not fit is left for the next server */
#define DEPTH_MAX 1000U
#define HELPER_LIMIT_SECONDS 120U

static struct {
    char *root;        /* or NULL */
    struct buf marked; /* paths, each ending in NUL */
    pid_t helper;
} scratch;

static bool is_dot(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

/* Follows no link and enters no other file system. */
static void remove_tree(int parent_fd, const char *name, dev_t device, unsigned depth)
{
    struct stat stat;

    if (unlinkat(parent_fd, name, 0) == 0 || depth > DEPTH_MAX ||
        fstatat(parent_fd, name, &stat, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(stat.st_mode) ||
        (depth > 0 && stat.st_dev != device))
        return;
    if ((stat.st_mode & S_IRWXU) != S_IRWXU)
        fchmodat(parent_fd, name, S_IRWXU, AT_SYMLINK_NOFOLLOW);

    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    if (folder == NULL) {
        fd_close(&fd);
        return;
    }
    for (struct dirent *entry = readdir(folder); entry != NULL; entry = readdir(folder)) {
        if (!is_dot(entry->d_name))
            remove_tree(fd, entry->d_name, stat.st_dev, depth + 1);
    }
    closedir(folder);
    unlinkat(parent_fd, name, AT_REMOVEDIR);
}

static _Noreturn void run_helper(struct span paths)
{
    title_set("removing temporary files");
    signal(SIGALRM, SIG_DFL);
    alarm(HELPER_LIMIT_SECONDS);
    for (size_t at = 0; at < paths.size; at += strlen(paths.data + at) + 1)
        remove_tree(AT_FDCWD, paths.data + at, 0, 0);
    _exit(0);
}

void scratch_clear(void)
{
    struct buf full = {0};

    for (size_t at = 0; at < scratch.marked.size; at += strlen(scratch.marked.data + at) + 1) {
        const char *path = scratch.marked.data + at;

        if (rmdir(path) < 0 && errno != ENOENT)
            buf_append(&full, path, strlen(path) + 1);
    }
    buf_release(&scratch.marked);
    scratch.marked = full;
    if (full.size == 0 || scratch.helper > 0)
        return;

    scratch.helper = process_fork_helper();
    if (scratch.helper == 0)
        run_helper(buf_span(&scratch.marked));
    if (scratch.helper > 0)
        buf_release(&scratch.marked);
}

bool scratch_reaped(pid_t pid)
{
    if (pid != scratch.helper)
        return false;
    scratch.helper = 0;
    scratch_clear();
    return true;
}

void scratch_discard(char **pathp)
{
    if (*pathp != NULL && scratch.marked.size < MARKED_BYTES_MAX)
        buf_append(&scratch.marked, *pathp, strlen(*pathp) + 1);
    free(*pathp);
    *pathp = NULL;
}

void scratch_start(const char *state_dir)
{
    if (state_dir == NULL)
        return;
    scratch.root = xasprintf("%s/tmp", state_dir);

    DIR *folder = opendir(scratch.root);
    if (folder == NULL)
        return;
    for (struct dirent *entry = readdir(folder); entry != NULL; entry = readdir(folder)) {
        if (strncmp(entry->d_name, FOLDER_PREFIX, strlen(FOLDER_PREFIX)) == 0) {
            char *path = xasprintf("%s/%s", scratch.root, entry->d_name);

            scratch_discard(&path);
        }
    }
    closedir(folder);
    scratch_clear();
}

static char *make_under(const char *root)
{
    char *path = xasprintf("%s/" FOLDER_PREFIX "XXXXXX", root);

    if (mkdtemp(path) != NULL)
        return path;
    free(path);
    return NULL;
}

char *scratch_make(void)
{
    const char *system_root = getenv("TMPDIR");
    char *path = NULL;

    if (scratch.root != NULL && (mkdir(scratch.root, S_IRWXU) == 0 || errno == EEXIST))
        path = make_under(scratch.root);
    if (path == NULL)
        path = make_under(system_root != NULL && system_root[0] == '/' ? system_root : "/tmp");
    if (path == NULL)
        log_warning("cannot make a temporary folder, so a worker goes without one of its own: %s",
                    strerror(errno));
    return path;
}

void scratch_finish(int64_t deadline_ns)
{
    scratch_clear();
    while (scratch.helper > 0 && clock_now_ns() < deadline_ns) {
        if (waitpid(scratch.helper, NULL, WNOHANG) != 0)
            scratch_reaped(scratch.helper);
        else
            poll(NULL, 0, 1);
    }
    if (scratch.helper > 0)
        kill(scratch.helper, SIGKILL);
    if (scratch.root != NULL)
        rmdir(scratch.root);
    free(scratch.root);
    scratch.root = NULL;
    buf_release(&scratch.marked);
}
