/* rescue.c: write the open database into the state folder again. Runs in the store's worker. */
#include "services/jobs/sqlite/rescue.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <mwpool/service.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/folder.h"
#include "services/jobs/sqlite/rows.h"
#include "services/jobs/sqlite/settings.h"

#define PARTIAL_NAME ".partial-jobs.db"
#define REPLACED_NAME "replaced-jobs.db"
#define LOG_IS_BUSY "its write-ahead log cannot be emptied"
#define RETRY_MS 5000

static char trouble[1024]; /* or empty */
static int64_t retry_ns;

/* This and the next four return NULL, or why they have failed. */
static const char *write_partial(void)
{
    const int fd = open(folder_path(PARTIAL_NAME).text,
                        O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

    if (fd < 0)
        return folder_is_deleted() ? DB_FOLDER_IS_DELETED : strerror(errno);
    close(fd);

    const char *why = db_copy_to(folder_path(PARTIAL_NAME).text);
    return why != NULL || folder_sync(PARTIAL_NAME) ? why : strerror(errno);
}

static const char *rename_partial(const char *name)
{
    if (rename(folder_path(PARTIAL_NAME).text, folder_path(name).text) != 0)
        return strerror(errno);
    (void)folder_sync("."); /* not every file system can */
    return NULL;
}

static const char *restore_log(void)
{
    if (!db_empty_log())
        return LOG_IS_BUSY;
    mw_log(NULL, MW_LOG_WARNING,
           "the write-ahead log of the job store %s was moved or removed; "
           "nothing is lost",
           store_settings.path);
    db_let_go(true);
    return NULL;
}

static const char *restore_db(void)
{
    (void)db_empty_log(); /* so that one that was moved is whole without it */

    const char *why = write_partial();
    if (why != NULL)
        return why;
    /* SQLite would take what is left of these for the new file's. */
    (void)unlink(folder_path(FOLDER_LOG).text);
    (void)unlink(folder_path(FOLDER_INDEX).text);
    if ((why = rename_partial(FOLDER_DB)) != NULL)
        return why;
    mw_log(NULL, MW_LOG_WARNING,
           "the job store %s was moved or removed, and has been written "
           "again with all its jobs",
           store_settings.path);
    db_let_go(true);
    return NULL;
}

static const char *make_way(void)
{
    const char *why = db_empty_log() ? write_partial() : LOG_IS_BUSY;

    if (why != NULL || (why = rename_partial(REPLACED_NAME)) != NULL)
        return why;
    mw_log(NULL, MW_LOG_WARNING,
           "another file has taken the place of the job store %s, and is "
           "used from now on; the earlier jobs are beside it, in " REPLACED_NAME,
           store_settings.path);
    db_let_go(false);
    return NULL;
}

static void note_outcome(const char *why)
{
    const bool was_troubled = trouble[0] != '\0';

    trouble[0] = '\0';
    if (why != NULL) {
        (void)unlink(folder_path(PARTIAL_NAME).text);
        (void)snprintf(trouble, sizeof(trouble),
                       "the job store %s is no longer on disk, and takes no new job: %s",
                       store_settings.path, why);
        retry_ns = clock_now_ns() + RETRY_MS * MILLISECOND;
    }
    if (why != NULL && !was_troubled)
        mw_log(NULL, MW_LOG_ERROR, "%s; the jobs that it has go on until it stops", trouble);
    mw_service_set_trouble("place", rescue_trouble());
}

static void rescue(void)
{
    static const char *(*const remedies[])(void) = {
        [FOLDER_LOG_GONE] = restore_log,
        [FOLDER_DB_GONE] = restore_db,
        [FOLDER_DB_REPLACED] = make_way,
    };
    const enum folder_change change = db_is_open() ? folder_find_change() : FOLDER_SAME;

    note_outcome(change != FOLDER_SAME ? remedies[change]() : NULL);
}

void rescue_if_displaced(void)
{
    if (rescue_trouble() == NULL || clock_now_ns() >= retry_ns)
        rescue();
    if (rescue_trouble() != NULL)
        batch_again_in(RETRY_MS);
}

const char *rescue_trouble(void)
{
    return trouble[0] != '\0' ? trouble : NULL;
}

void rescue_close(void)
{
    rescue();
    if (rescue_trouble() == NULL)
        return;

    const int64_t lost =
        db_number(DB_QUERY("SELECT sum(jobs) FROM counts WHERE state < ?", mw_int(ROW_DONE)), 0);
    (void)db_finish();
    mw_log(NULL, MW_LOG_ERROR,
           "the job store %s could not be saved; jobs that had not ended, and "
           "are lost with it: %" PRId64,
           store_settings.path, lost);
}
