/* paths.c: find our own files from the place of the executable. Runs in the mwpool program. */
#include "base/paths.h"

#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "build_config.h"

#define TEMPLATE_NAME "mwpool-template"
#define LAUNCHING_PYTHON_VARIABLE "MWPOOL_LAUNCHING_PYTHON" /* set by mwpool/_program.py */
#define TEMPORARY_BYTES_MAX 64                              /* a socket's path is short */
#define DEPTH_MAX 1000U

static char *prefix;
static char *template_path;
static char *modules_folder;
static char *python_folder;
static char *launching_python;

char *paths_join(const char *folder, const char *path)
{
    if (path[0] == '/')
        return xstrdup(path);
    while (path[0] == '.' && path[1] == '/')
        path += 1 + strspn(path + 1, "/");
    if (path[0] == '\0' || strcmp(path, ".") == 0)
        return xstrdup(folder);
    return xasprintf("%s/%s", strcmp(folder, "/") == 0 ? "" : folder, path);
}

/* `folder` has no symbolic links in it, so each leading ".." can take off its last part. */
static char *installed(const char *folder, const char *way, const char *name)
{
    size_t size = strlen(folder);

    for (; strncmp(way, "../", 3) == 0; way += 3) {
        while (size > 0 && folder[--size] != '/')
            continue;
    }
    return xasprintf("%.*s/%s/%s", (int)size, folder, way, name);
}

static bool is_build_tree(const char *folder)
{
    char *archive = paths_join(folder, "libbase.la");
    bool found = access(archive, F_OK) == 0;

    free(archive);
    return found;
}

/* The variable is meant for this process. An mwpool that a handler starts must not find it. */
static void take_launching_python(void)
{
    const char *given = getenv(LAUNCHING_PYTHON_VARIABLE);

    if (given != NULL && given[0] == '/')
        launching_python = xstrdup(given);
    (void)unsetenv(LAUNCHING_PYTHON_VARIABLE); /* it fails only on a bad name */
}

bool paths_init(void)
{
    char *folder = realpath("/proc/self/exe", NULL);

    if (folder == NULL)
        return false;
    take_launching_python();
    *strrchr(folder, '/') = '\0';
    if (is_build_tree(folder)) {
        template_path = paths_join(folder, TEMPLATE_NAME);
        modules_folder = paths_join(folder, "modules/.libs");
        python_folder = paths_join(folder, "python");
    } else {
        template_path = installed(folder, BIN_TO_PKGLIBEXEC, TEMPLATE_NAME);
        modules_folder = installed(folder, BIN_TO_PKGLIB, "modules");
        python_folder = installed(folder, BIN_TO_PKGLIB, "python");
    }
    prefix = xstrdup(dirname(folder));
    free(folder);
    return true;
}

const char *paths_prefix(void)
{
    assert(prefix != NULL);
    return prefix;
}

const char *paths_template(void)
{
    assert(template_path != NULL);
    return template_path;
}

const char *paths_python_runtime(void)
{
    assert(python_folder != NULL);
    return python_folder;
}

const char *paths_launching_python(void)
{
    return launching_python;
}

char *paths_relay(void)
{
    const char *sibling = paths_template();

    return xasprintf("%.*s/mwpool-nats", (int)(strrchr(sibling, '/') - sibling), sibling);
}

char *paths_module(const char *name)
{
    assert(modules_folder != NULL);
    return strchr(name, '/') != NULL ? xstrdup(name) : xasprintf("%s/%s.so", modules_folder, name);
}

const char *paths_temporary(void)
{
    const char *folder = getenv("TMPDIR");
    bool usable = folder != NULL && folder[0] == '/' && strlen(folder) <= TEMPORARY_BYTES_MAX &&
                  access(folder, W_OK) == 0;

    return usable ? folder : "/tmp";
}

static bool is_dot(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static bool remove_tree(int parent_fd, const char *name, dev_t device, unsigned depth)
{
    struct stat stat;

    if (unlinkat(parent_fd, name, 0) == 0)
        return true;
    if (depth > DEPTH_MAX || fstatat(parent_fd, name, &stat, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISDIR(stat.st_mode) || (depth > 0 && stat.st_dev != device))
        return false;
    if ((stat.st_mode & S_IRWXU) != S_IRWXU)
        (void)fchmodat(parent_fd, name, S_IRWXU, AT_SYMLINK_NOFOLLOW);

    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
    if (folder == NULL) {
        fd_close(&fd);
        return false;
    }
    for (struct dirent *entry = readdir(folder); entry != NULL; entry = readdir(folder)) {
        if (!is_dot(entry->d_name))
            (void)remove_tree(fd, entry->d_name, stat.st_dev, depth + 1);
    }
    closedir(folder);
    return unlinkat(parent_fd, name, AT_REMOVEDIR) == 0;
}

bool paths_remove_tree(const char *path)
{
    return remove_tree(AT_FDCWD, path, 0, 0);
}

void paths_visit(const char *folder, const char *glob, void (*visit)(const char *path))
{
    DIR *listing = opendir(folder);

    if (listing == NULL)
        return;
    for (struct dirent *entry = readdir(listing); entry != NULL; entry = readdir(listing)) {
        if (text_glob(glob, entry->d_name)) {
            char *path = paths_join(folder, entry->d_name);

            visit(path);
            free(path);
        }
    }
    closedir(listing);
}
