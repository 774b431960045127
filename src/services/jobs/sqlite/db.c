/* db.c: own the SQLite file: lock it, check it, run statements on it. Runs in the store's worker.
 * Nothing is written to a file until it has been found to be ours and sound. */
#include "services/jobs/sqlite/db.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <mwpool/service.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uthash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "services/jobs/sqlite/folder.h"
#include "services/jobs/sqlite/migrations.h"
#include "services/jobs/sqlite/settings.h"

#define LOCK_PATIENCE_NS (5 * SECOND) /* for the store that this one replaces to close */
#define LOCK_PAUSE_US 5000
#define REOPEN_AFTER_NS (250 * MILLISECOND)
#define BUSY_PATIENCE_MS 2000 /* for somebody's sqlite3 shell */
/* A larger file would take too long to check; damage in it is found when it is read. */
#define CHECKED_SIZE_MAX (32 * MIB)
#define GROWTH_BYTES (32 * KIB)
#define LOCK_NAME "jobs.lock"

struct statement {
    sqlite3_stmt *prepared;
    UT_hash_handle hh;
    char sql[];
};

static struct {
    sqlite3 *connection;
    int lock_fd;
    int64_t page_size;
    struct statement *statements; /* a table */
    uint64_t openings;
    bool reopens_same_jobs;
    int changes_before; /* this transaction */
    bool failed;
    bool is_full;
    bool unusable; /* the failure calls for opening it afresh */
    bool troubled; /* and that has been logged */
    int64_t failed_ns, reopen_ns;
    struct stat corrupt; /* the file that was last found to be so */
    char trouble[1024];
} db = {.lock_fd = -1};

static MW_PRINTF(1) void fail(const char *format, ...)
{
    char reason[512];
    va_list args;

    if (db.failed)
        return;
    va_start(args, format);
    (void)vsnprintf(reason, sizeof(reason), format, args);
    va_end(args);
    (void)snprintf(db.trouble, sizeof(db.trouble), "the job store %s %s", store_settings.path,
                   reason);
    db.failed = true;
}

static void fail_as_corrupt(const char *detail)
{
    fail("is corrupt, and is left untouched: %s", detail);
    db.unusable = true;
    if (stat(folder_path(FOLDER_DB).text, &db.corrupt) != 0)
        db.corrupt = (struct stat){0};
}

/* To open it again would not show the damage in a large file, and jobs would be written to it. */
static bool is_still_corrupt(void)
{
    struct stat file;

    return db.corrupt.st_nlink > 0 && stat(folder_path(FOLDER_DB).text, &file) == 0 &&
           file.st_ino == db.corrupt.st_ino && file.st_mtim.tv_sec == db.corrupt.st_mtim.tv_sec &&
           file.st_mtim.tv_nsec == db.corrupt.st_mtim.tv_nsec;
}

static void fail_as_full(int cause)
{
    db.is_full |= !db.failed;
    if (cause == ENOSPC)
        fail("cannot be written: the disk is full");
    else
        fail("cannot be written: the disk is full (%s)", strerror(cause));
}

/* Call it straight after SQLite, whose errno it reads. */
static void check(int result)
{
    int cause = errno;
    int code = result & 0xff;

    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE)
        return;
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        fail_as_corrupt(sqlite3_errmsg(db.connection));
    else if (code == SQLITE_FULL)
        fail_as_full(ENOSPC);
    else if (code == SQLITE_IOERR && (cause == ENOSPC || cause == EFBIG || cause == EDQUOT))
        fail_as_full(cause);
    else if ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && cause != 0)
        fail("cannot be used: %s (%s)", sqlite3_errmsg(db.connection), strerror(cause));
    else
        fail("cannot be used: %s", sqlite3_errmsg(db.connection));
    db.unusable |= code == SQLITE_READONLY;
}

static void execute(const char *sql)
{
    if (!db.failed)
        check(sqlite3_exec(db.connection, sql, NULL, NULL, NULL));
}

static void reset_statements(void)
{
    for (const struct statement *each = db.statements; each != NULL; each = each->hh.next)
        if (sqlite3_stmt_busy(each->prepared))
            sqlite3_reset(each->prepared);
}

/* The lock is kept until the process ends or closes, so two stores never both start jobs. */
static void take_lock(void)
{
    int64_t deadline_ns = clock_now_ns() + LOCK_PATIENCE_NS;

    if (db.lock_fd < 0)
        db.lock_fd = open(folder_path(LOCK_NAME).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (db.lock_fd < 0) {
        fail("cannot be locked: " LOCK_NAME ": %s", strerror(errno));
        return;
    }
    while (flock(db.lock_fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || clock_now_ns() > deadline_ns) {
            fail("cannot be locked: %s",
                 errno == EWOULDBLOCK ? "another store still has it" : strerror(errno));
            return;
        }
        usleep(LOCK_PAUSE_US);
    }
}

static void check_soundness(void)
{
    if (folder_size_of(FOLDER_DB) > (int64_t)CHECKED_SIZE_MAX)
        return;

    sqlite3_stmt *verdict = db_query("PRAGMA quick_check(1)", NULL, 0);
    if (db_next(verdict) && strcmp(db_text(verdict, 0), "ok") != 0)
        fail_as_corrupt(db_text(verdict, 0));
}

/* Returns the file's version, which is 0 if it is still empty. */
static int64_t inspect(void)
{
    int64_t application = db_number(db_query("PRAGMA application_id", NULL, 0), 0);
    int64_t version = db_number(db_query("PRAGMA user_version", NULL, 0), 0);

    if (application == 0 && version == 0 &&
        db_number(db_query("SELECT count(*) FROM sqlite_master", NULL, 0), 0) == 0)
        return 0;
    if (application != MIGRATIONS_APPLICATION_ID || version < 1)
        fail("is some other program's database, and is left untouched");
    else if (version > migration_count)
        fail("is from a newer mwpool, and is left untouched: it has version %" PRId64
             ", and this one reads up to version %d",
             version, migration_count);
    else
        check_soundness();
    return version;
}

/* The new version is part of each step's transaction, so a step is made whole or not at all. After
 * a failure the connection is closed, which rolls it back. */
static void migrate(int64_t from)
{
    for (int64_t version = from; !db.failed && version < migration_count; version++) {
        char *step = xasprintf("BEGIN IMMEDIATE; %s PRAGMA application_id = %d;"
                               "PRAGMA user_version = %" PRId64 "; COMMIT",
                               migrations[version], MIGRATIONS_APPLICATION_ID, version + 1);

        execute(step);
        free(step);
        if (from > 0 && !db.failed)
            mw_log(NULL, MW_LOG_INFO, "the job store %s now has version %" PRId64,
                   store_settings.path, version + 1);
    }
}

static void open_connection(void)
{
    /* Jobs hold users' data, and SQLite would make the file readable by all. */
    int created = open(folder_path(FOLDER_DB).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (created >= 0)
        close(created);
    check(sqlite3_open_v2(folder_path(FOLDER_DB).text, &db.connection,
                          SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL));
    if (db.failed)
        return;
    sqlite3_db_config(db.connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_busy_timeout(db.connection, BUSY_PATIENCE_MS);

    const int64_t version = inspect();
    reset_statements();
    execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;"
            "PRAGMA journal_size_limit = 8388608; PRAGMA cache_size = -16384;"
            "PRAGMA temp_store = MEMORY");
    migrate(version);
    db.page_size = db_number(db_query("PRAGMA page_size", NULL, 0), 0);
    sqlite3_file_control(db.connection, "main", SQLITE_FCNTL_CHUNK_SIZE, &(int){GROWTH_BYTES});
    folder_note_files();
    db.openings += !db.reopens_same_jobs;
    db.reopens_same_jobs = false;
}

static void close_connection(void)
{
    struct statement *next = db.statements;

    HASH_CLEAR(hh, db.statements);
    while (next != NULL) {
        struct statement *statement = next;

        next = statement->hh.next;
        sqlite3_finalize(statement->prepared);
        free(statement);
    }
    sqlite3_close(db.connection);
    db.connection = NULL;
}

bool db_exists(void)
{
    return db.connection != NULL || access(folder_path(FOLDER_DB).text, F_OK) == 0 ||
           errno != ENOENT || folder_is_deleted();
}

void db_open(void)
{
    if (db.connection != NULL)
        return;
    if (clock_now_ns() < db.reopen_ns || is_still_corrupt()) {
        db.failed = true; /* for the same reason as before */
        return;
    }
    if (folder_is_deleted())
        fail("is lost: " DB_FOLDER_IS_DELETED);
    else
        take_lock();
    if (!db.failed)
        open_connection();
    db.unusable |= db.failed;
}

void db_begin(void)
{
    db_open();
    db_run(db_query("BEGIN IMMEDIATE", NULL, 0));
    db.changes_before = db.failed ? 0 : sqlite3_total_changes(db.connection);
    /* There and back, since SQLite does not write what stays the same. */
    if (db.troubled && clock_now_ns() >= db.failed_ns + DB_PROBE_MS * MILLISECOND)
        execute("UPDATE history SET listening = 1 - listening;"
                "UPDATE history SET listening = 1 - listening");
}

uint64_t db_opening(void)
{
    return db.openings;
}

static void recover_from_failure(void)
{
    if (db.unusable) {
        close_connection();
        db.reopen_ns = clock_now_ns() + REOPEN_AFTER_NS;
    } else if (db.connection != NULL) {
        if (!sqlite3_get_autocommit(db.connection))
            sqlite3_exec(db.connection, "ROLLBACK", NULL, NULL, NULL);
        if (db.is_full)
            (void)db_empty_log();
    }
    db.failed = db.is_full = db.unusable = false;
}

static void set_troubled(bool troubled)
{
    if (troubled && !db.troubled)
        mw_log(NULL, MW_LOG_ERROR, "%s", db.trouble);
    else if (db.troubled && !troubled)
        mw_log(NULL, MW_LOG_INFO, "the job store works again");
    if (troubled)
        db.failed_ns = clock_now_ns();
    db.troubled = troubled;
    mw_service_set_trouble("file", troubled ? db.trouble : NULL);
}

/* New pages go to the log first. If the file had no room for them, the log could never be emptied,
 * and would keep the disk full for good. So the file grows before the commit. */
static void reserve_pages(void)
{
    sqlite3_int64 bytes = db.page_size * db_number(db_query("PRAGMA page_count", NULL, 0), 0);

    if (!db.failed &&
        sqlite3_file_control(db.connection, "main", SQLITE_FCNTL_SIZE_HINT, &bytes) != SQLITE_OK)
        fail_as_full(ENOSPC);
}

static enum db_ending finish(bool may_try_again)
{
    const bool writes = !db.failed && sqlite3_txn_state(db.connection, NULL) == SQLITE_TXN_WRITE;
    const bool changes = writes && sqlite3_total_changes(db.connection) != db.changes_before;

    reset_statements();
    if (changes)
        reserve_pages();
    if (writes)
        db_run(db_query("COMMIT", NULL, 0));
    if (!db.failed) {
        if (changes)
            set_troubled(false);
        return DB_DONE;
    }

    const bool tries_again = may_try_again && db.is_full && !db.unusable;
    if (!tries_again)
        set_troubled(true);
    recover_from_failure();
    return tries_again ? DB_ROOM_MADE : DB_FAILED;
}

bool db_finish(void)
{
    return finish(false) == DB_DONE;
}

enum db_ending db_finish_or_make_room(void)
{
    return finish(true);
}

bool db_is_troubled(void)
{
    return db.troubled;
}

void db_limit_log(int64_t bytes)
{
    sqlite3_wal_autocheckpoint(db.connection, (int)MAX(bytes / db.page_size, 1));
}

bool db_is_open(void)
{
    return db.connection != NULL;
}

bool db_empty_log(void)
{
    return sqlite3_wal_checkpoint_v2(db.connection, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL) ==
           SQLITE_OK;
}

const char *db_copy_to(const char *path)
{
    char *sql = sqlite3_mprintf("VACUUM INTO %Q", path);
    const int result =
        sql != NULL ? sqlite3_exec(db.connection, sql, NULL, NULL, NULL) : SQLITE_NOMEM;

    sqlite3_free(sql);
    return result == SQLITE_OK ? NULL : sqlite3_errstr(result);
}

void db_let_go(bool has_same_jobs)
{
    close_connection();
    db.reopens_same_jobs = has_same_jobs;
}

const char *db_trouble(void)
{
    return db.trouble;
}

bool db_has_failed(void)
{
    return db.failed;
}

void db_close(void)
{
    if (db.connection != NULL)
        sqlite3_db_config(db.connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    close_connection();
    if (db.lock_fd >= 0)
        close(db.lock_fd);
    db.lock_fd = -1;
}

static sqlite3_stmt *prepare(const char *sql)
{
    size_t size = strlen(sql);
    struct statement *statement;
    sqlite3_stmt *prepared = NULL;

    /* There are a few dozen, and their lengths tell them apart for less than a hash would cost. */
    HASH_FIND_BYHASHVALUE(hh, db.statements, sql, size, (unsigned)size, statement);
    if (statement != NULL) {
        sqlite3_reset(statement->prepared);
        return statement->prepared;
    }
    check(sqlite3_prepare_v3(db.connection, sql, -1, SQLITE_PREPARE_PERSISTENT, &prepared, NULL));
    if (prepared == NULL)
        return NULL;
    statement = xcalloc(1, sizeof(*statement) + size);
    statement->prepared = prepared;
    memcpy(statement->sql, sql, size);
    HASH_ADD_BYHASHVALUE(hh, db.statements, sql, size, (unsigned)size, statement);
    return prepared;
}

static int bind_value(sqlite3_stmt *statement, int place, msgpack_object value)
{
    if (value.type == MSGPACK_OBJECT_STR)
        return sqlite3_bind_text(statement, place, value.via.str.ptr, (int)value.via.str.size,
                                 SQLITE_STATIC);
    if (value.type == MSGPACK_OBJECT_BIN && value.via.bin.size > 0)
        return sqlite3_bind_blob(statement, place, value.via.bin.ptr, (int)value.via.bin.size,
                                 SQLITE_STATIC);
    if (value.type == MSGPACK_OBJECT_POSITIVE_INTEGER ||
        value.type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        return sqlite3_bind_int64(statement, place, value.via.i64);
    return sqlite3_bind_null(statement, place);
}

sqlite3_stmt *db_query(const char *sql, const msgpack_object *values, size_t count)
{
    sqlite3_stmt *statement = db.failed ? NULL : prepare(sql);

    for (size_t i = 0; i < count && !db.failed; i++)
        check(bind_value(statement, (int)i + 1, values[i]));
    return db.failed ? NULL : statement;
}

bool db_next(sqlite3_stmt *rows)
{
    if (db.failed)
        return false;
    errno = 0;

    int result = sqlite3_step(rows);
    check(result);
    return result == SQLITE_ROW;
}

int db_run(sqlite3_stmt *statement)
{
    db_next(statement);
    return db.failed ? 0 : sqlite3_changes(db.connection);
}

int64_t db_number(sqlite3_stmt *rows, int64_t otherwise)
{
    if (!db_next(rows))
        return otherwise;

    int64_t number =
        sqlite3_column_type(rows, 0) != SQLITE_NULL ? sqlite3_column_int64(rows, 0) : otherwise;
    sqlite3_reset(rows);
    return number;
}

int64_t db_last_row(void)
{
    return db.failed ? 0 : sqlite3_last_insert_rowid(db.connection);
}

int64_t db_page_size(void)
{
    return db.page_size;
}

const char *db_text(sqlite3_stmt *rows, int column)
{
    const char *text = (const char *)sqlite3_column_text(rows, column);

    return text != NULL ? text : "";
}

struct span db_bytes(sqlite3_stmt *rows, int column)
{
    const char *data = sqlite3_column_blob(rows, column);

    return (struct span){data, data != NULL ? (size_t)sqlite3_column_bytes(rows, column) : 0};
}
