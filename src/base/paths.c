/* paths.c: find our own files from the place of the executable. Runs in the mwpool program. */
#include "base/paths.h"

#include <assert.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "build_config.h"

#define TEMPLATE_NAME "mwpool-template"
#define WALK_DESCRIPTORS 16

static char *template_path;
static char *modules_folder;
static char *python_folder;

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

bool paths_init(void)
{
    char *folder = realpath("/proc/self/exe", NULL);

    if (folder == NULL)
        return false;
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
    free(folder);
    return true;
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

static int remove_entry(const char *path, const struct stat *stat UNUSED, int type UNUSED,
                        struct FTW *walk UNUSED)
{
    return remove(path);
}

bool paths_remove_tree(const char *path)
{
    return nftw(path, remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0;
}
