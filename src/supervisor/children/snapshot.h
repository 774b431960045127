/* snapshot.h: a pool's code as one start or reload found it. Whatever is started later, a new
 * template too, gets this and not what is on disk by then. */
#ifndef MW_SUPERVISOR_CHILDREN_SNAPSHOT_H
#define MW_SUPERVISOR_CHILDREN_SNAPSHOT_H

#include <sys/stat.h>

#include "config/config.h"

struct snapshot_module {
    char *path;
    int fd; /* keeps the file that was there; or -1 */
};

/* Of a warm program's command. Its code cannot be kept, since the program reads that itself. */
struct snapshot_word {
    char *text;
    char *code; /* the full path of the program or script that it names, or NULL */
    struct stat seen;
};

/* The paths are the pool's, with the links among their folders resolved. */
struct snapshot {
    unsigned holders;
    char *directory;
    int directory_fd; /* for when it has been removed; or -1 */
    char *python;     /* these two are NULL without Python */
    char *interpreter;
    int source_fd; /* memory that the first template fills with the Python source; or -1 */
    struct snapshot_module *modules;
    size_t module_count;
    struct snapshot_word *words;
    size_t word_count;
};

/* NULL with errno. */
struct snapshot *snapshot_take(const struct config_pool *pool);

struct snapshot *snapshot_hold(struct snapshot *snapshot);
void snapshot_release(struct snapshot **snapshotp);

/* Warns, once for each change, if a warm program that has just started may have read other code. */
void snapshot_check_program(struct snapshot *snapshot, const char *pool);

/* Its code has begun to serve, so the source may change no more. */
void snapshot_seal(const struct snapshot *snapshot);

#endif
