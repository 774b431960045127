/* site_folders.c: give a site a state folder of its own, and list those that there are. Runs in the
 * supervisor and in the client commands. */
#include "config/site_folders.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"

#define BASE_SUFFIX "-sites"

enum {
    LABEL_MAX = 24,
    SOCKET_NAME_BYTES = sizeof("/control.sock") - 1,
};

/* In the order of preference. */
enum base {
    BASE_HOME,
    BASE_SYSTEM, /* root's, for a site that becomes another user, who cannot enter root's home */
    BASE_TMPDIR,
    BASE_TMP,
    BASE_MEMORY, /* all that can be written in a container with a read-only root */
    BASE_COUNT,
};

/* NULL if there is none. */
static char *base_path(enum base base)
{
    if (base == BASE_SYSTEM)
        return xstrdup("/var/lib/mwpool" BASE_SUFFIX);
    if (base == BASE_HOME) {
        char *usual = config_usual_state_dir();
        char *path = usual != NULL && usual[0] == '/' ? xasprintf("%s" BASE_SUFFIX, usual) : NULL;

        free(usual);
        return path;
    }
    if (base == BASE_TMPDIR && strcmp(paths_temporary(), "/tmp") == 0)
        return NULL;

    const char *shared = base == BASE_TMP ? "/tmp" : "/dev/shm";
    return xasprintf("%s/mwpool" BASE_SUFFIX "-%u",
                     base == BASE_TMPDIR ? paths_temporary() : shared, geteuid());
}

/* Anyone could have made a folder of this name in /tmp. */
static bool is_ours_alone(const char *path)
{
    struct stat folder;

    return lstat(path, &folder) == 0 && S_ISDIR(folder.st_mode) && folder.st_uid == geteuid() &&
           (folder.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/* Whether it, or else the nearest folder above it that there is, can be written. */
static bool can_make(const char *path)
{
    char *copy = xstrdup(path);
    char *folder = copy;
    int result = 0;

    while ((result = access(folder, W_OK | X_OK)) != 0 && errno == ENOENT && strlen(folder) > 1)
        folder = dirname(folder);

    struct stat found;
    bool can = result == 0 && stat(folder, &found) == 0 && S_ISDIR(found.st_mode);
    free(copy);
    return can;
}

/* A base outside the home is made here and now, so that nobody can slip in after the check. */
static bool is_usable(enum base base, const char *path, bool changes_user)
{
    if (base == BASE_HOME)
        return !changes_user && can_make(path);
    if (base == BASE_SYSTEM ? !changes_user : base == BASE_TMPDIR && changes_user)
        return false;
    if (mkdir(path, 0755) == 0 && chmod(path, 0755) != 0)
        return false;
    return is_ours_alone(path) && can_make(path);
}

/* FNV-1a, with the NUL. Folders are found again by it, so it must never change. */
static uint32_t digest_add(uint32_t digest, const char *text)
{
    for (size_t i = 0; i <= strlen(text); i++)
        digest = (digest ^ (uint8_t)text[i]) * 16777619U;
    return digest;
}

static uint32_t digest_of(const char *text)
{
    return digest_add(2166136261U, text);
}

/* A file's folder is left out, since each release of a deploy has another. */
static char *application_of(const struct config_pool *pool)
{
    const size_t size = config_source_size(pool->web);
    char *source = xmemdup(pool->web, size);
    char *application = xasprintf("%s%s", basename(source), pool->web + size);

    free(source);
    return application;
}

static struct endpoint address_of(const struct config_listener *listener)
{
    struct endpoint address;

    return listener->endpoint.kind == ENDPOINT_FD &&
                   endpoint_of_http_socket(endpoint_descriptor(&listener->endpoint), &address)
               ? address
               : listener->endpoint;
}

/* No two sites that run at once have the same address, so that tells them apart where it can. */
static uint32_t digest_address(const struct config_listener *listener,
                               const struct config_pool *pool)
{
    const struct endpoint address = address_of(listener);

    if (listener->site.linked_path != NULL)
        return digest_of(listener->site.linked_path);

    const uint32_t digest = digest_of(endpoint_format(&address).text);
    return address.kind == ENDPOINT_HTTP && address.port == 0 ? digest_add(digest, pool->directory)
                                                              : digest;
}

static const struct config_pool *first_site(const struct config *config)
{
    const struct config_pool *pool = config->pools;

    while (pool->web == NULL)
        pool++;
    return pool;
}

static char *folder_name(const struct config *config, const char *name)
{
    const struct config_pool *pool = first_site(config);
    char *application = application_of(pool);
    const char *label = name != NULL ? name : application;
    const uid_t user = config->user.name != NULL ? config->user.uid : geteuid();
    uint32_t digest = digest_of(label) + user;
    uint16_t port = 0;
    struct buf out = {0};

    for (size_t i = 0; i < config->listener_count; i++) { /* in any order, with the same result */
        if (config->listeners[i].web == NULL)
            continue;
        digest += digest_address(&config->listeners[i], pool);
        port = MAX(port, address_of(&config->listeners[i]).port);
    }
    for (size_t i = 0; i < MIN(strcspn(label, ":"), (size_t)LABEL_MAX); i++) {
        const bool is_plain = isalnum((unsigned char)label[i]) || (i > 0 && strchr(".-", label[i]));

        buf_append(&out, is_plain ? &label[i] : "_", 1);
    }
    if (port != 0)
        buf_printf(&out, "-%u", port);
    free(application);

    char *folder = xasprintf("%s-%08" PRIx32, buf_text(&out), digest);
    buf_release(&out);
    return folder;
}

char *site_folders_choose(const struct config *config, const char *name)
{
    const bool changes_user = config->user.name != NULL && config->user.uid != geteuid();
    char *leaf = folder_name(config, name);
    char *chosen = NULL;

    for (enum base base = 0; base < BASE_COUNT && chosen == NULL; base++) {
        char *path = base_path(base);

        if (path != NULL &&
            strlen(path) + 1 + strlen(leaf) + SOCKET_NAME_BYTES <= ENDPOINT_PATH_MAX &&
            is_usable(base, path, changes_user))
            chosen = paths_join(path, leaf);
        free(path);
    }
    free(leaf);
    return chosen;
}

static void list_base(const char *base, struct buf *paths)
{
    struct dirent **entries = NULL;
    const int count = scandir(base, &entries, NULL, alphasort);

    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.')
            buf_printf(paths, "%s/%s%c", base, entries[i]->d_name, '\0');
        free(entries[i]);
    }
    free(entries);
}

void site_folders_list(struct buf *paths)
{
    for (enum base base = 0; base < BASE_COUNT; base++) {
        char *path = base_path(base);

        if (path != NULL && (base <= BASE_SYSTEM || is_ours_alone(path)))
            list_base(path, paths);
        free(path);
    }
}

const char *site_folders_project(const struct config *config, const struct config_web *web)
{
    const char *directory = first_site(config)->directory;

    return web != NULL && strcmp(directory, web->folder) == 0 ? web->linked_folder : directory;
}
