/* file_watch.c: notice changes to users' code and settings, with inotify. Runs in the supervisor.
 * It watches folders, because editors and linkers replace a file rather than write to it. */
#include "supervisor/reload/file_watch.h"

#include <argz.h>
#include <errno.h>
#include <fts.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "base/text.h"
#include "supervisor/children/scripts.h"
#include "supervisor/reload/rollout.h"

#define SETTLE_NS (200 * MILLISECOND) /* a save or a build touches several files */
#define ENTRIES_MAX 50000U            /* looked at under one folder of code */
#define CHANGES (IN_CLOSE_WRITE | IN_MOVED_TO | IN_MOVED_FROM | IN_CREATE | IN_DELETE)

/* One file, or a tree of code. */
struct target {
    char *folder;
    char *name;       /* NULL for a tree */
    const char *code; /* of a tree: the glob of its files' names */
};

static struct {
    bool started;
    ev_io io;
    struct alarm settled;
    bool changed;
    struct target *targets;
    size_t target_count;
    int newest; /* the kernel numbers watches in rising order */
} watch;

/* True if it was not watched before. */
static bool watch_folder(const char *path)
{
    int number = inotify_add_watch(watch.io.fd, path, CHANGES | IN_ONLYDIR);
    bool is_new = number > watch.newest;

    if (number < 0 && errno != ENOENT)
        log_warning("cannot watch %s: %s", path, strerror(errno));
    watch.newest = MAX(watch.newest, number);
    return is_new;
}

static bool holds_own_code(const char *name)
{
    return name[0] != '.' && strcmp(name, "__pycache__") != 0 &&
           strcmp(name, "site-packages") != 0 && strcmp(name, "node_modules") != 0;
}

/* True if there is code in a folder that was not watched before: it came unseen. */
static bool watch_tree(const struct target *target)
{
    char *root = target->folder;
    FTS *tree = fts_open((char *[]){root, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL);
    unsigned count = 0;
    bool found = false;

    if (tree == NULL) {
        log_warning("cannot watch %s: %s", root, strerror(errno));
        return false;
    }
    for (FTSENT *entry = fts_read(tree); entry != NULL; entry = fts_read(tree)) {
        if (++count > ENTRIES_MAX) {
            log_warning("%s holds over %u files; only some of it is watched", root, ENTRIES_MAX);
            break;
        }
        if (entry->fts_info != FTS_D)
            found |= entry->fts_parent->fts_number != 0 && text_glob(target->code, entry->fts_name);
        else if (entry->fts_level == 0 || holds_own_code(entry->fts_name))
            entry->fts_number = watch_folder(entry->fts_path);
        else
            fts_set(tree, entry, FTS_SKIP);
    }
    fts_close(tree);
    return found;
}

static bool watch_targets(void)
{
    bool found = false;

    for (size_t i = 0; i < watch.target_count; i++) {
        if (watch.targets[i].name != NULL)
            (void)watch_folder(watch.targets[i].folder);
        else
            found |= watch_tree(&watch.targets[i]);
    }
    return found;
}

static void add_target(const char *folder, const char *name, const char *code)
{
    watch.targets = xreallocarray(watch.targets, watch.target_count + 1, sizeof(*watch.targets));
    watch.targets[watch.target_count++] =
        (struct target){xstrdup(folder), name != NULL ? xstrdup(name) : NULL, code};
}

static void add_path(const char *path)
{
    char *copy = xstrdup(path);

    add_target(dirname(copy), strrchr(path, '/') + 1, NULL);
    free(copy);
}

/* A symbolic link changes when it is pointed elsewhere, and when what it points to does. */
static void add_file(const char *path)
{
    char *real = realpath(path, NULL);

    add_path(path);
    if (real != NULL && strcmp(real, path) != 0)
        add_path(real);
    free(real);
}

/* Of a warm program's command. A script stands for all of its kind in and below its folder. */
static void add_word(const char *directory, const char *word, bool is_program)
{
    char *path = paths_join(directory, word);
    const char *kind = scripts_kind(path);

    if (is_program && strchr(word, '/') != NULL)
        add_file(path);
    if (kind != NULL)
        add_target(dirname(path), NULL, kind);
    free(path);
}

/* A folder stands for the Python in and below it. */
static void add_extra(const char *path)
{
    struct stat found;

    if (stat(path, &found) == 0 && S_ISDIR(found.st_mode))
        add_target(path, NULL, SCRIPTS_PYTHON);
    else
        add_file(path);
}

static void add_pool(const struct config_pool *pool)
{
    for (size_t i = 0; i < pool->modules.count; i++) {
        if (strchr(pool->modules.items[i], '/') != NULL)
            add_file(pool->modules.items[i]);
    }
    const char *code = config_pool_code(pool);
    if (code != NULL) {
        bool is_file = code[0] == '/';
        char *path = is_file ? xmemdup(code, config_source_size(code)) : xstrdup(pool->directory);

        add_target(is_file ? dirname(path) : path, NULL, SCRIPTS_PYTHON);
        if (is_file && pool->web != NULL) /* it imports from its directory too */
            add_target(pool->directory, NULL, SCRIPTS_PYTHON);
        free(path);
    }
    for (size_t i = 0; i < pool->stdio.command.count; i++)
        add_word(pool->directory, pool->stdio.command.items[i], i == 0);
}

static void forget_targets(void)
{
    for (size_t i = 0; i < watch.target_count; i++) {
        free(watch.targets[i].folder);
        free(watch.targets[i].name);
    }
    free(watch.targets);
    watch.targets = NULL;
    watch.target_count = 0;
}

void file_watch_follow(const struct config *config)
{
    const struct span extra = supervisor.options.watched;

    if (!watch.started)
        return;
    forget_targets();
    for (const char *path = NULL; (path = argz_next(extra.data, extra.size, path)) != NULL;)
        add_extra(path);
    if (supervisor.options.settings_path != NULL)
        add_file(supervisor.options.settings_path);
    for (size_t i = 0; i < config->pool_count; i++)
        add_pool(&config->pools[i]);
    (void)watch_targets(); /* whatever is there is about to be loaded */
}

static bool is_target(const char *name)
{
    for (size_t i = 0; i < watch.target_count; i++) {
        const struct target *target = &watch.targets[i];

        if (target->name != NULL ? strcmp(target->name, name) == 0 : text_glob(target->code, name))
            return true;
    }
    return false;
}

static void take_event(const struct inotify_event *event)
{
    const char *name = event->len > 0 ? event->name : "";

    if ((event->mask & IN_Q_OVERFLOW) || is_target(name)) {
        watch.changed = true;
        alarm_set(&watch.settled, clock_now_ns() + SETTLE_NS);
    } else if ((event->mask & IN_ISDIR) && holds_own_code(name)) {
        alarm_hasten(&watch.settled, clock_now_ns() + SETTLE_NS);
    }
}

static void on_events(struct ev_loop *loop UNUSED, ev_io *io, int events UNUSED)
{
    _Alignas(struct inotify_event) char bytes[16 * KIB];
    ssize_t size = read(io->fd, bytes, sizeof(bytes));

    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const void *)(bytes + at);

        take_event(event);
        at += (ssize_t)(sizeof(*event) + event->len);
    }
}

static void on_settled(void *owner UNUSED)
{
    watch.changed |= watch_targets();
    if (watch.changed && !supervisor_is_stopping()) {
        log_info("the code or the settings have changed");
        rollout_reload(0);
    }
    watch.changed = false;
}

bool file_watch_start(void)
{
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

    if (fd < 0) {
        log_error("cannot watch the code: %s", strerror(errno));
        return false;
    }
    watch.started = true;
    ev_io_init(&watch.io, on_events, fd, EV_READ);
    ev_io_start(supervisor.loop, &watch.io);
    alarm_init(&watch.settled, supervisor.loop, on_settled, NULL);
    file_watch_follow(supervisor.config);
    return true;
}

void file_watch_finish(void)
{
    if (!watch.started)
        return;
    watch.started = false;
    alarm_set(&watch.settled, NEVER);
    ev_io_stop(supervisor.loop, &watch.io);
    close(watch.io.fd);
    forget_targets();
}
