/* store.h: the newest incidents, in memory, with a copy on disk that a helper keeps in step. */
#ifndef MW_SUPERVISOR_EVIDENCE_STORE_H
#define MW_SUPERVISOR_EVIDENCE_STORE_H

#include <sys/queue.h>

#include "supervisor/evidence/incidents.h"

#define STORE_FOLDER "incidents" /* in the state folder */
#define STORE_RECORDS_MAX 1000
#define STORE_BYTES_MAX (8 * MIB)

struct store;

struct stored {
    TAILQ_ENTRY(stored) entry;
    struct incident_id id;
    uint64_t sequence;
    size_t size;
    char record[]; /* an encoded map */
};

/* Reads what `folder` holds; it need not exist yet. With NULL, nothing goes to disk. From then on
 * it is STORE_FOLDER in `state_fd`, whatever its name has become. */
struct store *store_open(struct ev_loop *loop, const char *folder, int state_fd);

/* A store only to look at, for a program that is not the server: all of `folder`, or with `only_id`
 * that one record. NULL with errno if the folder is there and cannot be read. */
typedef void store_skipped(const char *path, const char *why);
struct store *store_read(const char *folder, const char *only_id, store_skipped *skipped);

void store_close(struct store **storep);

/* Copies the record, and drops the oldest ones if the store is then too large. */
void store_add(struct store *store, const char *id, uint64_t sequence, struct span record);

/* The others follow through TAILQ_NEXT, by rising sequence. */
const struct stored *store_oldest(const struct store *store);

/* The highest that it holds, or 0. */
uint64_t store_last_sequence(const struct store *store);

/* Without the loop: saves what is unsaved, waiting until the deadline at most. */
void store_flush(struct store *store, int64_t deadline_ns);

#endif
