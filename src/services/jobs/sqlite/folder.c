/* folder.c: reach the store's files through the state folder's descriptor. Runs in the store's
 * worker. */
#include "services/jobs/sqlite/folder.h"

#include <fcntl.h>
#include <mwpool/service.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"

#define UNLIMITED_BYTES (INT64_MAX / 2)

static struct stat noted_db, noted_log, noted_index;

/* SQLite opens files only by their paths. */
struct folder_path folder_path(const char *name)
{
    struct folder_path path;

    (void)snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d/%s", mw_service_state_dir(),
                   name);
    return path;
}

/* All zeros if there is none. */
static struct stat look_at(const char *name)
{
    struct stat file;

    return fstatat(mw_service_state_dir(), name, &file, 0) == 0 ? file : (struct stat){0};
}

bool folder_is_deleted(void)
{
    struct stat folder;

    return fstat(mw_service_state_dir(), &folder) == 0 && folder.st_nlink == 0;
}

bool folder_sync(const char *name)
{
    int fd = openat(mw_service_state_dir(), name, O_RDONLY | O_CLOEXEC);
    const bool synced = fd >= 0 && fsync(fd) == 0;

    fd_close(&fd);
    return synced;
}

int64_t folder_size_of(const char *name)
{
    return look_at(name).st_size;
}

int64_t folder_free_bytes(void)
{
    struct statvfs disk;

    if (statvfs(folder_path(FOLDER_DB).text, &disk) != 0 || disk.f_blocks == 0)
        return UNLIMITED_BYTES;
    return (int64_t)MIN((double)disk.f_bavail * (double)disk.f_frsize, (double)UNLIMITED_BYTES);
}

void folder_note_files(void)
{
    noted_db = look_at(FOLDER_DB);
    noted_log = look_at(FOLDER_LOG);
    noted_index = look_at(FOLDER_INDEX);
}

/* No other file can have the number of one that is still open. */
static bool is_same(struct stat file, const struct stat *noted)
{
    return file.st_dev == noted->st_dev && file.st_ino == noted->st_ino;
}

enum folder_change folder_find_change(void)
{
    const struct stat db = look_at(FOLDER_DB);

    /* To look for a missing database with the sqlite3 shell leaves an empty file. */
    if (!is_same(db, &noted_db))
        return db.st_size == 0 ? FOLDER_DB_GONE : FOLDER_DB_REPLACED;
    return is_same(look_at(FOLDER_LOG), &noted_log) && is_same(look_at(FOLDER_INDEX), &noted_index)
               ? FOLDER_SAME
               : FOLDER_LOG_GONE;
}
