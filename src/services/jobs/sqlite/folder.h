/* folder.h: the state folder, as the store's files lie in it. It is the one that the server locked,
 * whatever has become of its name. */
#ifndef MW_SERVICES_JOBS_SQLITE_FOLDER_H
#define MW_SERVICES_JOBS_SQLITE_FOLDER_H

#include <stdbool.h>
#include <stdint.h>

#define FOLDER_DB "jobs.db"
#define FOLDER_LOG FOLDER_DB "-wal"
#define FOLDER_INDEX FOLDER_DB "-shm"

/* Returned by value, so that `folder_path(name).text` can be an argument. Not for messages. */
struct folder_path {
    char text[64];
};

struct folder_path folder_path(const char *name);

bool folder_is_deleted(void);

/* False with errno. */
bool folder_sync(const char *name);

/* 0 if there is no such file. */
int64_t folder_size_of(const char *name);

/* On the database's disk. Very many, if that has no size. */
int64_t folder_free_bytes(void);

/* What the names lead to now, against what they did at the last folder_note_files. */
enum folder_change {
    FOLDER_SAME,
    FOLDER_LOG_GONE, /* or its index */
    FOLDER_DB_GONE,
    FOLDER_DB_REPLACED,
};

void folder_note_files(void);
enum folder_change folder_find_change(void);

#endif
