/* watch.c: notice changes to users' code, with inotify. Runs in the supervisor. It watches folders,
 * because editors and linkers replace a file rather than write to it. */
#include "supervisor/watch.h"

#include <errno.h>
#include <fts.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "supervisor/rollout.h"

#define SETTLE_NS (200 * MILLISECOND) /* a save or a build touches several files */
#define ENTRIES_MAX 50000U            /* looked at under one folder of Python code */
#define CHANGES (IN_CLOSE_WRITE | IN_MOVED_TO | IN_MOVED_FROM | IN_CREATE | IN_DELETE)

static struct {
    bool started;
    ev_io io;
    struct alarm settled;
    bool code_changed;
} watch;

static void add_folder(const char *path)
{
    if (inotify_add_watch(watch.io.fd, path, CHANGES | IN_ONLYDIR) < 0 && errno != ENOENT)
        log_warning("cannot watch %s: %s", path, strerror(errno));
}

static bool holds_own_code(const char *name)
{
    return name[0] != '.' && strcmp(name, "__pycache__") != 0 &&
           strcmp(name, "site-packages") != 0 && strcmp(name, "node_modules") != 0;
}

static void add_tree(char *root)
{
    FTS *tree = fts_open((char *[]){root, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL);
    unsigned count = 0;

    add_folder(root);
    if (tree == NULL)
        return;
    for (FTSENT *entry = fts_read(tree); entry != NULL; entry = fts_read(tree)) {
        if (++count > ENTRIES_MAX) {
            log_warning("%s holds over %u files; only some of it is watched", root, ENTRIES_MAX);
            break;
        }
        if (entry->fts_info != FTS_D || entry->fts_level == 0)
            continue;
        if (holds_own_code(entry->fts_name))
            add_folder(entry->fts_path);
        else
            fts_set(tree, entry, FTS_SKIP);
    }
    fts_close(tree);
}

static void add_pool(const struct config_pool *pool)
{
    for (size_t i = 0; i < pool->modules.count; i++) {
        if (strchr(pool->modules.items[i], '/') != NULL) {
            char *path = xstrdup(pool->modules.items[i]);

            add_folder(dirname(path));
            free(path);
        }
    }
    if (pool->python != NULL) {
        bool is_file = pool->python[0] == '/';
        char *path = xstrdup(is_file ? pool->python : pool->directory);

        add_tree(is_file ? dirname(path) : path);
        free(path);
    }
}

void watch_refresh(void)
{
    for (size_t i = 0; watch.started && i < supervisor.config->pool_count; i++)
        add_pool(&supervisor.config->pools[i]);
}

static bool is_code(const char *name)
{
    for (size_t i = 0; i < supervisor.config->pool_count; i++) {
        const struct config_pool *pool = &supervisor.config->pools[i];

        if (pool->python != NULL && text_glob("[!.]*.py", name))
            return true;
        for (size_t j = 0; j < pool->modules.count; j++) {
            const char *slash = strrchr(pool->modules.items[j], '/');

            if (slash != NULL && strcmp(slash + 1, name) == 0)
                return true;
        }
    }
    return false;
}

static void take_event(const struct inotify_event *event)
{
    const char *name = event->len > 0 ? event->name : "";

    if ((event->mask & IN_Q_OVERFLOW) || is_code(name)) {
        watch.code_changed = true;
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
    watch_refresh();
    if (watch.code_changed && !supervisor_is_stopping()) {
        log_info("the code has changed");
        rollout_reload(0);
    }
    watch.code_changed = false;
}

bool watch_start(void)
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
    watch_refresh();
    return true;
}

void watch_finish(void)
{
    if (!watch.started)
        return;
    watch.started = false;
    alarm_set(&watch.settled, NEVER);
    ev_io_stop(supervisor.loop, &watch.io);
    close(watch.io.fd);
}
