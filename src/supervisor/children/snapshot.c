/* snapshot.c: pin down a pool's code. Runs in the supervisor. Owns the descriptors that keep it. */
#include "supervisor/children/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/paths.h"
#include "supervisor/children/scripts.h"

/* What cannot be resolved stays as it is, for the child to fail on and explain. */
static char *resolve(const char *path)
{
    char *real = realpath(path, NULL);

    return real != NULL ? real : xstrdup(path);
}

/* The last part stays: a virtual environment's `python` is a link that must not be followed. */
static char *resolve_folder_of(const char *path)
{
    if (path[0] != '/')
        return xstrdup(path);

    const char *name = strrchr(path, '/') + 1;
    char *folder = xmemdup(path, (size_t)(name - path));
    char *real = resolve(folder);
    char *resolved = paths_join(real, name);

    free(real);
    free(folder);
    return resolved;
}

static char *resolve_code(const char *code)
{
    const size_t size = config_source_size(code);
    char *source = xmemdup(code, size);
    char *real = resolve_folder_of(source);
    char *resolved = xasprintf("%s%s", real, code + size);

    free(real);
    free(source);
    return resolved;
}

/* The server's own modules are left to the disk, like the template that they must match. */
static struct snapshot_module keep_module(const char *name)
{
    if (strchr(name, '/') == NULL)
        return (struct snapshot_module){paths_module(name), -1};

    char *path = resolve_folder_of(name);
    return (struct snapshot_module){path, open(path, O_PATH | O_CLOEXEC)};
}

/* A word is changed only if it leads to code through a link. */
static struct snapshot_word keep_word(const char *directory, const char *text, bool is_program)
{
    struct snapshot_word word = {0};
    char *path = paths_join(directory, text);
    const bool is_code = is_program ? strchr(text, '/') != NULL : scripts_kind(path) != NULL;

    if (is_code && stat(path, &word.seen) == 0)
        word.code = resolve_folder_of(path);
    word.text = xstrdup(word.code != NULL && strcmp(word.code, path) != 0 ? word.code : text);
    free(path);
    return word;
}

struct snapshot *snapshot_take(const struct config_pool *pool)
{
    struct snapshot *snapshot = xmalloc(sizeof(*snapshot));

    *snapshot = (struct snapshot){
        .holders = 1,
        .directory_fd = -1,
        .source_fd = -1,
        .modules = xcalloc(pool->modules.count, sizeof(*snapshot->modules)),
        .module_count = pool->modules.count,
        .words = xcalloc(pool->stdio.command.count, sizeof(*snapshot->words)),
        .word_count = pool->stdio.command.count,
    };
    if (pool->directory != NULL) {
        snapshot->directory = resolve(pool->directory);
        snapshot->directory_fd = open(snapshot->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    for (size_t i = 0; i < pool->modules.count; i++)
        snapshot->modules[i] = keep_module(pool->modules.items[i]);
    for (size_t i = 0; i < snapshot->word_count; i++)
        snapshot->words[i] = keep_word(snapshot->directory, pool->stdio.command.items[i], i == 0);
    if (config_pool_code(pool) == NULL)
        return snapshot;
    snapshot->python = resolve_code(config_pool_code(pool));
    snapshot->interpreter = resolve_folder_of(pool->interpreter);
    snapshot->source_fd = memfd_create("mwpool-source", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (snapshot->source_fd < 0)
        snapshot_release(&snapshot);
    return snapshot;
}

struct snapshot *snapshot_hold(struct snapshot *snapshot)
{
    snapshot->holders++;
    return snapshot;
}

void snapshot_release(struct snapshot **snapshotp)
{
    struct snapshot *snapshot = *snapshotp;

    *snapshotp = NULL;
    if (snapshot == NULL || --snapshot->holders > 0)
        return;
    for (size_t i = 0; i < snapshot->module_count; i++) {
        free(snapshot->modules[i].path);
        fd_close(&snapshot->modules[i].fd);
    }
    for (size_t i = 0; i < snapshot->word_count; i++) {
        free(snapshot->words[i].text);
        free(snapshot->words[i].code);
    }
    fd_close(&snapshot->source_fd);
    fd_close(&snapshot->directory_fd);
    free(snapshot->words);
    free(snapshot->modules);
    free(snapshot->interpreter);
    free(snapshot->python);
    free(snapshot->directory);
    free(snapshot);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

void snapshot_check_program(struct snapshot *snapshot, const char *pool)
{
    for (size_t i = 0; i < snapshot->word_count; i++) {
        struct snapshot_word *word = &snapshot->words[i];
        struct stat now;

        if (word->code == NULL || stat(word->code, &now) != 0 || is_same_file(&now, &word->seen))
            continue;
        word->seen = now;
        log_warning(
            "pool %s: %s has changed with no reload, and a new worker runs it as it now is; "
            "reload, so that all do",
            pool, word->code);
    }
}

void snapshot_seal(const struct snapshot *snapshot)
{
    const int seals = F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    int fd = snapshot->source_fd;

    if (fd >= 0 && (fcntl(fd, F_GET_SEALS) & seals) != seals && fcntl(fd, F_ADD_SEALS, seals) != 0)
        log_warning("cannot seal the copy of the Python source: %s", strerror(errno));
}
