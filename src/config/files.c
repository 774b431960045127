/* files.c: read the settings file and the files that it names. Runs in the supervisor, which may
 * read one as root at its start and be refused it at a reload. So it keeps what root has read, and
 * gives that again for as long as stat shows that the file has not changed. */
#include "config/files.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uthash.h>

#include "base/alloc.h"
#include "base/file.h"

struct kept_file {
    char *path;
    struct stat stat;
    struct buf bytes;
    UT_hash_handle hh;
};

static struct kept_file *kept_files; /* a table */

/* Any write, and any change of mode or owner, moves the ctime. */
static bool is_unchanged(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static void keep(const char *path, const struct stat *stat, struct span bytes)
{
    struct kept_file *kept = xcalloc(1, sizeof(*kept));

    kept->path = xstrdup(path);
    kept->stat = *stat;
    buf_append(&kept->bytes, bytes.data, bytes.size);
    HASH_ADD_KEYPTR(hh, kept_files, kept->path, strlen(path), kept);
}

const char *files_read(const char *path, size_t limit, struct buf *bytes)
{
    struct kept_file *kept;
    struct stat now;
    bool visible = stat(path, &now) == 0; /* first, so that a write during the read shows later */

    HASH_FIND_STR(kept_files, path, kept);
    if (kept != NULL && access(path, R_OK) != 0 && errno == EACCES) {
        if (!visible || !is_unchanged(&kept->stat, &now))
            return "it may have changed since root read it, and the server's user may not read it; "
                   "let that user read it, or restart";
        buf_append(bytes, kept->bytes.data, kept->bytes.size);
        return bytes->failed || kept->bytes.failed ? strerror(ENOMEM) : NULL;
    }

    const char *problem = file_read(path, limit, bytes);
    if (problem == NULL && kept == NULL && visible && geteuid() == 0 && !(now.st_mode & S_IROTH))
        keep(path, &now, buf_span(bytes));
    return problem;
}

const char *files_read_text(const char *path, size_t limit, struct buf *text)
{
    const char *problem = files_read(path, limit, text);

    return problem != NULL ? problem : file_decode(text);
}
