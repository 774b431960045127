/* db.h: the SQLite file. Work on it is a session: db_open, queries, db_finish. The first error
 * sticks: later queries do nothing and find nothing, and db_finish reports it. */
#ifndef MW_SERVICES_JOBS_SQLITE_DB_H
#define MW_SERVICES_JOBS_SQLITE_DB_H

#include <mwpool/worker.h>
#include <sqlite3.h>

#include "base/buf.h"

#define DB_FOLDER_IS_DELETED "the state folder has been deleted"

/* Whether there is a file, or may be one. Until the first write there is none. */
bool db_exists(void);

/* Opens the file unless it is open, creating it if need be. */
void db_open(void);

/* In place of db_open, for a session that writes. */
void db_begin(void);

/* From 1, and another number each time that a file is opened which may hold other jobs. */
uint64_t db_opening(void);

/* Ends the session, and commits if it began a transaction. False, with nothing written, if any of
 * it failed; db_trouble then says why, and names the file. */
bool db_finish(void);
const char *db_trouble(void);
bool db_has_failed(void);
void db_close(void);

/* As db_finish. But if the disk is full, it gives the write-ahead log's room back, says nothing,
 * and the session is worth another try. */
enum db_ending {
    DB_DONE,
    DB_FAILED,
    DB_ROOM_MADE,
};

enum db_ending db_finish_or_make_room(void);

/* Whether a session has failed, and none has written since. After DB_PROBE_MS, one that has nothing
 * to write writes all the same, to find out. */
#define DB_PROBE_MS 1500
bool db_is_troubled(void);

/* The size at which the write-ahead log is copied to the file, and begun again. */
void db_limit_log(int64_t bytes);

/* ---- Between sessions, while it is open ---- */

bool db_is_open(void);

/* Copies the log to the file, and cuts it to nothing. */
bool db_empty_log(void);

/* Into an empty file. Returns NULL, or why it could not. */
const char *db_copy_to(const char *path);

/* The next session opens whatever then has the file's name. */
void db_let_go(bool has_same_jobs);

/* Binds integers, strings, bytes and nils, which must last until the last row has been read.
 * Statements are prepared once and kept. NULL after a failure, which db_next accepts. */
sqlite3_stmt *db_query(const char *sql, const msgpack_object *values, size_t count);
#define DB_QUERY(sql, ...) db_query(sql, MW_LIST_(msgpack_object, __VA_ARGS__))
bool db_next(sqlite3_stmt *rows);

/* Runs a statement that gives no rows, and returns how many it changed. */
int db_run(sqlite3_stmt *statement);
#define DB_RUN(sql, ...) db_run(DB_QUERY(sql, __VA_ARGS__))

/* The first column of the first row, or `otherwise` if there is none or it is NULL. */
int64_t db_number(sqlite3_stmt *rows, int64_t otherwise);
int64_t db_last_row(void);
int64_t db_page_size(void);

/* Columns, which last until the next row. */
const char *db_text(sqlite3_stmt *rows, int column);
struct span db_bytes(sqlite3_stmt *rows, int column);

/* To bind; NULL if it is empty. */
static inline msgpack_object db_blob(struct span bytes)
{
    return mw_bytes(bytes.data, bytes.size);
}

#endif
