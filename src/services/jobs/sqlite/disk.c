/* disk.c: share a small disk between the write-ahead log, new jobs, and the ends of those that are
 * stored. Runs in the store's worker. */
#include "services/jobs/sqlite/disk.h"

#include <mwpool/service.h>
#include <stdio.h>

#include "services/jobs/sqlite/batch.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/folder.h"
#include "services/jobs/sqlite/settings.h"

#define LOG_BYTES_MAX ((int64_t)(4 * MIB))
#define RESERVE_BYTES ((int64_t)(512 * KIB)) /* which no new job may take */
#define LOOK_AGAIN_MS 1000

enum {
    LOG_SHARE = 4, /* the log may take this part of the room */
};

static int64_t room_bytes;  /* free, or the log's, which can be given back */
static int64_t spare_bytes; /* that and the file's unused pages, less the batch's new jobs */
static bool is_full;

static const char *explain(const char *clause)
{
    static char message[1024];

    (void)snprintf(message, sizeof(message), "the job store %s %s", store_settings.path, clause);
    return message;
}

static const char *explain_fullness(void)
{
    return is_full ? explain("takes no new job: the disk is full") : NULL;
}

void disk_measure(void)
{
    const bool was_full = is_full;

    room_bytes = folder_free_bytes() + folder_size_of(FOLDER_LOG);
    spare_bytes =
        room_bytes + db_page_size() * db_number(db_query("PRAGMA freelist_count", NULL, 0), 0);
    if (db_has_failed())
        return;
    db_limit_log(MIN(room_bytes / LOG_SHARE, LOG_BYTES_MAX));
    is_full = spare_bytes < RESERVE_BYTES;
    if (is_full && !was_full)
        mw_log(NULL, MW_LOG_ERROR, "%s", explain_fullness());
    else if (was_full && !is_full)
        mw_log(NULL, MW_LOG_INFO, "%s", explain("has room again"));
    mw_service_set_trouble("disk", explain_fullness());
    if (is_full)
        batch_again_in(LOOK_AGAIN_MS);
}

bool disk_is_short(void)
{
    return room_bytes < LOG_SHARE * LOG_BYTES_MAX;
}

/* It is written twice: to the log, and from there to the file. */
const char *disk_admit(size_t bytes)
{
    if (is_full)
        return explain_fullness();
    if (2 * (int64_t)bytes > spare_bytes - RESERVE_BYTES / 2)
        return explain("cannot take so large a job: the disk is all but full");
    spare_bytes -= 2 * (int64_t)bytes;
    return NULL;
}
