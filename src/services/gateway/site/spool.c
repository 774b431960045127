/* spool.c: keep a site's large bodies and replies on disk. Runs in the gateway. Owns the files in
 * its spool folder, and the count of what each caller has there. */
#include "services/gateway/site/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <mwpool/worker.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <uthash.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "services/gateway/site/spool_folder.h"

#define DISK_RESERVE_BYTES (256 * MIB) /* or a tenth of a small disk */
#define STEP_BYTES (4 * MIB)           /* between looks at the disk, and between holes */
#define SLOW_TO_FREE_BYTES (16 * MIB)

/* What one caller's files hold together. */
struct spool_share {
    struct caller caller;
    uint64_t bytes;
    size_t file_count;
    UT_hash_handle hh;
};

static struct spool_share *shares;
static uint64_t total_bytes;

/* ---- The budget ---- */

static struct spool_share *find_share(const struct caller *caller)
{
    struct spool_share *share;

    HASH_FIND(hh, shares, caller->name, caller->size, share);
    return share;
}

static struct spool_share *join_share(const struct caller *caller)
{
    struct spool_share *share = find_share(caller);

    if (share == NULL) {
        share = xcalloc(1, sizeof(*share));
        share->caller = *caller;
        HASH_ADD_KEYPTR(hh, shares, share->caller.name, share->caller.size, share);
    }
    share->file_count++;
    return share;
}

static void give_back(struct spool_file *file, uint64_t size)
{
    file->freed_size += size;
    file->share->bytes -= size;
    total_bytes -= size;
}

static void leave_share(struct spool_file *file)
{
    give_back(file, file->size - file->freed_size);
    if (--file->share->file_count > 0)
        return;
    HASH_DELETE(hh, shares, file->share);
    free(file->share);
}

/* A caller may have half of what the others leave, so some is always left for the next. But a body
 * that is all that its caller has may take more, or max_body would not hold. */
static bool is_within_budget(uint64_t held, uint64_t size, bool is_only_body)
{
    const uint64_t budget = settings.site.max_spool, others = total_bytes - held;
    const uint64_t left = budget - MIN(others, budget);

    if (held + size <= (is_only_body ? left : left / 2))
        return true;
    mw_log(NULL, MW_LOG_WARNING,
           "a client's body or reply does not fit in its share of max_spool (%s); a body is "
           "refused, and a reply holds its worker until it is read",
           text_size(budget).text);
    return false;
}

/* ---- The disk ---- */

static enum spool_outcome fail(const char *verb, int error)
{
    mw_log(NULL, MW_LOG_ERROR, "cannot %s a large body or reply in %s: %s", verb,
           spool_folder_path(), strerror(error));
    if (error == EMFILE || error == ENFILE)
        return SPOOL_OVER_BUDGET;
    return error == ENOSPC || error == EDQUOT || error == EFBIG ? SPOOL_DISK_FULL : SPOOL_BROKEN;
}

/* The job store and the log may share it. If it cannot be asked, the write will say why. */
static uint64_t disk_room(void)
{
    struct statvfs disk;

    if (statvfs(spool_folder_path(), &disk) != 0 || disk.f_blocks == 0)
        return UINT64_MAX;

    const uint64_t reserve = MIN((uint64_t)disk.f_blocks * disk.f_frsize / 10, DISK_RESERVE_BYTES);
    const uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    return available - MIN(reserve, available);
}

static bool disk_takes(size_t size)
{
    static uint64_t allowance;

    if (allowance < size) {
        const uint64_t room = disk_room();

        allowance = MIN(room, MAX(size, STEP_BYTES));
    }
    if (allowance < size)
        return false;
    allowance -= size;
    return true;
}

/* ---- Files ---- */

static int open_new(const char *path)
{
    return open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

static void remove_name(struct spool_file *file)
{
    if (file->path != NULL && unlink(file->path) != 0 && errno != ENOENT)
        (void)fail("remove", errno);
    free(file->path);
    file->path = NULL;
}

static enum spool_outcome create(struct spool_file *file, const struct caller *caller)
{
    uint64_t bits[2];

    if (getrandom(bits, sizeof(bits), 0) != (ssize_t)sizeof(bits))
        return fail("name", errno);

    char *path = xasprintf("%s/" SPOOL_FILE_PREFIX "%016" PRIx64 "%016" PRIx64, spool_folder_path(),
                           bits[0], bits[1]);
    file->fd = open_new(path);
    if (file->fd < 0 && errno == ENOENT) { /* a cleaner of old files has been here */
        spool_folder_make();
        file->fd = open_new(path);
    }
    if (file->fd < 0) {
        const enum spool_outcome outcome = fail("keep", errno);

        free(path);
        return outcome;
    }
    file->path = path;
    file->share = join_share(caller);
    if (!file->is_named)
        remove_name(file);
    return SPOOL_OK;
}

enum spool_outcome spool_check_room(const struct caller *caller, uint64_t size)
{
    const struct spool_share *share = find_share(caller);

    if (!is_within_budget(share != NULL ? share->bytes : 0, size, share == NULL))
        return SPOOL_OVER_BUDGET;
    return disk_room() >= size ? SPOOL_OK : fail("keep", ENOSPC);
}

enum spool_outcome spool_write(struct spool_file *file, const struct caller *caller,
                               struct span bytes)
{
    const enum spool_outcome made = file->share == NULL ? create(file, caller) : SPOOL_OK;

    if (made != SPOOL_OK)
        return made;
    if (!is_within_budget(file->share->bytes, bytes.size,
                          file->is_named && file->share->bytes == file->size))
        return SPOOL_OVER_BUDGET;
    if (!disk_takes(bytes.size))
        return fail("keep", ENOSPC);
    for (size_t done = 0; done < bytes.size;) {
        const ssize_t size =
            pwrite(file->fd, bytes.data + done, bytes.size - done, (off_t)(file->size + done));

        if (size < 0 && errno != EINTR)
            return fail("write", errno);
        done += (size_t)MAX(size, 0);
    }
    file->size += bytes.size;
    file->share->bytes += bytes.size;
    total_bytes += bytes.size;
    return SPOOL_OK;
}

/* Where the file system makes no holes, the room comes back with the file's end. */
static void free_what_is_read(struct spool_file *file)
{
    if (file->read_size - file->freed_size >= STEP_BYTES &&
        fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)file->freed_size,
                  STEP_BYTES) == 0)
        give_back(file, STEP_BYTES);
}

bool spool_read(struct spool_file *file, struct buf *out, size_t most)
{
    const size_t wanted = MIN(file->size - file->read_size, most);
    char *end = buf_reserve(out, wanted);
    const ssize_t size = end != NULL ? pread(file->fd, end, wanted, (off_t)file->read_size) : -1;

    if (size <= 0) {
        (void)fail("read", size < 0 ? errno : EIO);
        return false;
    }
    buf_commit(out, (size_t)size);
    file->read_size += (size_t)size;
    free_what_is_read(file);
    return true;
}

void spool_finish(struct spool_file *file)
{
    if (file->share != NULL)
        fd_close(&file->fd);
}

static void *close_and_free(void *fd)
{
    fd_close(fd);
    free(fd);
    return NULL;
}

/* The last close of a gigabyte takes a good part of a second, in which no client would be heard. */
static void close_aside(int fd)
{
    int *copy = xmalloc(sizeof(*copy));
    sigset_t all, before;
    pthread_t thread;

    *copy = fd;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, close_and_free, copy) == 0)
        pthread_detach(thread);
    else
        close_and_free(copy);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void spool_release(struct spool_file *file)
{
    const bool is_large = file->size - file->freed_size >= SLOW_TO_FREE_BYTES;

    if (file->share != NULL) {
        if (is_large && file->fd < 0)
            file->fd = open(file->path, O_PATH | O_CLOEXEC); /* or to unlink it would free it */
        remove_name(file);
        if (is_large)
            close_aside(file->fd);
        else
            fd_close(&file->fd);
        leave_share(file);
    }
    *file = (struct spool_file){0};
}
