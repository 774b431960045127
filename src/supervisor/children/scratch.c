/* scratch.c: make and remove workers' temporary folders. A busy disk can hold up even a mkdir for
 * seconds, so helpers do both, and the supervisor hands out folders that were made ahead. */
#include "supervisor/children/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "base/title.h"
#include "supervisor/helper.h"
#include "supervisor/model.h"
#include "supervisor/state_dir.h"

#define FOLDER_PREFIX "mwpool-worker."
#define MARKED_BYTES_MAX MIB /* what does not fit is left for the next server */
#define RESERVE ((size_t)16) /* made beyond what is needed, for replacements */
#define MAKING_LIMIT_NS (5 * SECOND)
#define REMOVING_LIMIT_NS (120 * SECOND)
#define HELPERS_MAX 8 /* two at work, and killed ones that a dead disk does not let go */

/* In these buffers each path ends in NUL. */
static struct {
    char *root; /* or NULL */
    struct helpers *helpers;
    struct buf spare;
    size_t spare_count;
    size_t requested; /* from the helper that is making them; 0 if none is */
    bool failing;     /* the last one made none */
    struct buf marked;
    bool removing;
} scratch;

static void remove_marked(void *owner UNUSED, int socket UNUSED)
{
    title_set("removing temporary folders");
    for (size_t at = 0; at < scratch.marked.size; at += strlen(scratch.marked.data + at) + 1)
        (void)paths_remove_tree(scratch.marked.data + at);
}

static void on_removed(void *owner UNUSED, struct span output UNUSED)
{
    scratch.removing = false;
    scratch_clear();
}

void scratch_clear(void)
{
    static const struct helper_task task = {
        .keep_fd = -1, .limit_ns = REMOVING_LIMIT_NS, .work = remove_marked, .ended = on_removed};

    if (scratch.marked.size == 0 || scratch.removing)
        return;
    scratch.removing = helper_start(scratch.helpers, &task) != NULL;
    if (scratch.removing)
        buf_release(&scratch.marked);
}

static void mark(const char *path)
{
    if (scratch.marked.size < MARKED_BYTES_MAX)
        buf_append(&scratch.marked, path, strlen(path) + 1);
}

void scratch_discard(char **pathp)
{
    if (*pathp != NULL)
        mark(*pathp);
    free(*pathp);
    *pathp = NULL;
}

/* Workers need paths. If the state folder has moved, those that were made ahead lead nowhere. */
static void follow_state_dir(void)
{
    char *state_dir = state_dir_path();
    char *root = state_dir != NULL ? xasprintf("%s/tmp", state_dir) : NULL;

    if (root != NULL && scratch.root != NULL && strcmp(root, scratch.root) != 0) {
        buf_release(&scratch.spare);
        scratch.spare_count = 0;
    }
    free(scratch.root);
    scratch.root = root;
    free(state_dir);
}

void scratch_start(void)
{
    scratch.helpers = helpers_create(supervisor.loop, HELPERS_MAX);
    follow_state_dir();
    if (scratch.root != NULL)
        paths_visit(scratch.root, FOLDER_PREFIX "*", mark);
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

static char *make_folder(void)
{
    const char *system_root = getenv("TMPDIR");
    char *path = NULL;

    if (scratch.root != NULL && (mkdir(scratch.root, S_IRWXU) == 0 || errno == EEXIST))
        path = make_under(scratch.root);
    if (path == NULL)
        path = make_under(system_root != NULL && system_root[0] == '/' ? system_root : "/tmp");
    return path;
}

static void make_requested(void *owner UNUSED, int socket)
{
    bool sent = true;

    title_set("making temporary folders");
    for (size_t i = 0; sent && i < scratch.requested; i++) {
        char *path = make_folder();

        sent = path != NULL && fd_write_all(socket, (struct span){path, strlen(path) + 1});
        free(path);
    }
}

static void on_made(void *owner UNUSED, struct span paths)
{
    size_t count = 0;

    for (const char *end; paths.size > 0 && (end = memchr(paths.data, '\0', paths.size)) != NULL;) {
        size_t size = (size_t)(end + 1 - paths.data);

        buf_append(&scratch.spare, paths.data, size);
        count += !scratch.spare.failed;
        paths = (struct span){end + 1, paths.size - size};
    }
    scratch.spare_count += count;
    scratch.failing = count == 0;
    scratch.requested = 0;
}

static void request_folders(size_t count)
{
    static const struct helper_task task = {.keep_fd = -1,
                                            .limit_ns = MAKING_LIMIT_NS,
                                            .output_max = MIB,
                                            .work = make_requested,
                                            .ended = on_made};

    if (scratch.requested > 0)
        return;
    scratch.requested = count;
    if (helper_start(scratch.helpers, &task) == NULL)
        on_made(NULL, (struct span){0});
}

bool scratch_prepare(size_t count)
{
    follow_state_dir();
    if (scratch.spare_count < count && !scratch.failing)
        request_folders(count - scratch.spare_count + RESERVE);
    return scratch.spare_count >= count || scratch.failing;
}

char *scratch_take(void)
{
    if (scratch.spare_count < RESERVE / 2)
        request_folders(RESERVE);
    if (scratch.spare_count == 0) {
        log_warning("no temporary folder could be made, so a worker goes without one of its own");
        return NULL;
    }

    char *path = xstrdup(scratch.spare.data);
    buf_consume(&scratch.spare, strlen(path) + 1);
    scratch.spare_count--;
    return path;
}

void scratch_finish(int64_t deadline_ns)
{
    helpers_finish(scratch.helpers, deadline_ns);
    buf_append(&scratch.marked, scratch.spare.data, scratch.spare.size);
    scratch_clear();
    helpers_finish(scratch.helpers, deadline_ns);
    helpers_destroy(&scratch.helpers);
    (void)unlinkat(state_dir_fd(), "tmp", AT_REMOVEDIR); /* if it is there, and empty */
    free(scratch.root);
    scratch.root = NULL;
    buf_release(&scratch.spare);
    buf_release(&scratch.marked);
}
