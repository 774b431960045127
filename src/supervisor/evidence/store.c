/* store.c: keep the newest incidents. The supervisor holds them all in memory and reads the folder
 * only at its start; a helper does the writing, so a slow, full or read-only disk holds nobody up.
 *
 * Each is a file ID.json: {"format": 1, "sequence": N, "incident": {...}}. A file that cannot be
 * read as that is left alone, since a newer version may want it back. */
#include "supervisor/evidence/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "supervisor/alarm.h"
#include "supervisor/helper.h"
#include "wire/pack.h"
#include "wire/read.h"

#define SUFFIX ".json"
#define PARTIAL_NAME ".partial"
#define FILE_BYTES_MAX (2 * MIB)
#define DROPPED_BYTES_MAX MIB /* files that do not fit are dropped again by the next server */
#define WRITE_LIMIT_NS (30 * SECOND)
#define WRITE_GAP_NS (100 * MILLISECOND) /* in a storm, one helper saves many records */
#define RETRY_GAP_NS (10 * SECOND)

enum {
    FORMAT = 1,
    WRITERS_MAX = 4, /* one at work, and killed ones that a dead disk does not let go */
};

struct store {
    char *folder; /* as it was named at the start */
    int state_fd;
    TAILQ_HEAD(stored_list, stored) list;
    size_t count;
    size_t bytes;
    struct buf dropped;  /* incident_id: the only files that are ours to remove */
    size_t dropped_told; /* the bytes of that which the helper at work has */
    struct helpers *writers;
    struct alarm gap;
    bool writing;
    bool unsaved;
    bool failing;
};

static void drop(struct store *store, struct stored *stored)
{
    if (store->dropped.size < DROPPED_BYTES_MAX)
        buf_append(&store->dropped, &stored->id, sizeof(stored->id));
    TAILQ_REMOVE(&store->list, stored, entry);
    store->count--;
    store->bytes -= stored->size;
    free(stored);
}

static void remember(struct store *store, const char *id, uint64_t sequence, struct span record)
{
    struct stored *stored = xmalloc(sizeof(*stored) + record.size);
    struct stored *earlier = TAILQ_LAST(&store->list, stored_list);

    *stored = (struct stored){.sequence = sequence, .size = record.size};
    (void)snprintf(stored->id.text, sizeof(stored->id.text), "%s", id);
    memcpy(stored->record, record.data, record.size);
    while (earlier != NULL && earlier->sequence > sequence)
        earlier = TAILQ_PREV(earlier, stored_list, entry);
    if (earlier == NULL)
        TAILQ_INSERT_HEAD(&store->list, stored, entry);
    else
        TAILQ_INSERT_AFTER(&store->list, earlier, stored, entry);
    store->count++;
    store->bytes += record.size;
    for (struct stored *oldest = TAILQ_FIRST(&store->list), *next;
         oldest != NULL && (store->count > STORE_RECORDS_MAX || store->bytes > STORE_BYTES_MAX);
         oldest = next) {
        next = TAILQ_NEXT(oldest, entry);
        drop(store, oldest);
    }
}

/* False if `name` is not that of a record's file. */
static bool id_in_name(const char *name, struct incident_id *id)
{
    size_t size = strspn(name, "0123456789-");

    if (size == 0 || size >= sizeof(id->text) || strcmp(name + size, SUFFIX) != 0)
        return false;
    memcpy(id->text, name, size);
    id->text[size] = '\0';
    return true;
}

/* Returns why the file is no use, or NULL. */
static const char *load_value(struct store *store, const char *id, struct span file)
{
    struct span value;
    struct span record;
    struct span own_id;
    uint64_t format;
    uint64_t sequence;

    if (!read_member(file, "format", &value) || !read_uint(&value, &format) || format == 0)
        return "it does not say its format";
    if (format > FORMAT)
        return "a newer version of mwpool wrote it";
    if (!read_member(file, "sequence", &value) || !read_uint(&value, &sequence) ||
        sequence > INT64_MAX || !read_member(file, "incident", &record) ||
        !read_member(record, "id", &value) || !read_str(&value, &own_id) || !span_is(own_id, id))
        return "it does not hold the incident that it is named for";
    remember(store, id, sequence, record);
    return NULL;
}

static void load_file(struct store *store, const char *name, const char *id, store_skipped *skipped)
{
    char *path = xasprintf("%s/%s", store->folder, name);
    struct buf text = {0};
    const char *fault = file_read(path, FILE_BYTES_MAX, &text);
    size_t size = 0;
    void *value = fault == NULL ? mw_json_to_msgpack(text.data, text.size, &size, NULL) : NULL;

    if (fault == NULL)
        fault = value != NULL ? load_value(store, id, (struct span){value, size})
                              : "it is not valid JSON";
    if (fault != NULL)
        skipped(path, fault);
    free(value);
    buf_release(&text);
    free(path);
}

/* Returns 0 or an errno. */
static int load(struct store *store, const char *only_id, store_skipped *skipped)
{
    DIR *folder = opendir(store->folder);
    struct incident_id id;

    if (folder == NULL)
        return errno == ENOENT ? 0 : errno;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (id_in_name(entry->d_name, &id) && (only_id == NULL || strcmp(id.text, only_id) == 0))
            load_file(store, entry->d_name, id.text, skipped);
    }
    closedir(folder);
    return 0;
}

/* In the helper, as are the next three. False with errno. */
static bool save_file(int folder_fd, const char *name, const struct stored *stored)
{
    struct buf value = {0};

    pack_map(&value, 3);
    pack_key_uint(&value, "format", FORMAT);
    pack_key_uint(&value, "sequence", stored->sequence);
    pack_text(&value, "incident");
    buf_append(&value, stored->record, stored->size);

    char *text = mw_json_from_msgpack(value.data, value.size, MW_JSON_PRETTY);
    int flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW;
    int fd = text == NULL ? -1 : openat(folder_fd, PARTIAL_NAME, flags, S_IRUSR | S_IWUSR);
    bool written = fd >= 0 && fd_write_all(fd, span_of(text)) && fd_write_all(fd, span_of("\n"));
    bool saved = fd >= 0 && close(fd) == 0 && written &&
                 renameat(folder_fd, PARTIAL_NAME, folder_fd, name) == 0;
    int saved_errno = errno;

    if (!saved)
        (void)unlinkat(folder_fd, PARTIAL_NAME, 0);
    free(text);
    buf_release(&value);
    errno = saved_errno;
    return saved;
}

static void remove_dropped(const struct store *store, int folder_fd)
{
    for (size_t at = 0; at < store->dropped.size; at += sizeof(struct incident_id)) {
        char name[NAME_MAX];

        (void)snprintf(name, sizeof(name), "%s" SUFFIX, store->dropped.data + at);
        (void)unlinkat(folder_fd, name, 0); /* it may never have been saved */
    }
}

static bool save_missing(const struct store *store, int folder_fd)
{
    const struct stored *stored;

    TAILQ_FOREACH_REVERSE (stored, &store->list, stored_list, entry) {
        char name[NAME_MAX];

        (void)snprintf(name, sizeof(name), "%s" SUFFIX, stored->id.text);
        if (faccessat(folder_fd, name, F_OK, 0) != 0 && !save_file(folder_fd, name, stored))
            return false;
    }
    return true;
}

/* Makes the folder match the memory, whatever earlier helpers got done. Sends an errno, or 0. */
static void write_folder(void *owner, int socket)
{
    const struct store *store = owner;
    bool exists = mkdirat(store->state_fd, STORE_FOLDER, S_IRWXU) == 0 || errno == EEXIST;
    int folder_fd =
        exists ? openat(store->state_fd, STORE_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    if (folder_fd >= 0)
        remove_dropped(store, folder_fd);

    int error = folder_fd >= 0 && save_missing(store, folder_fd) ? 0 : errno;

    fd_close(&folder_fd);
    (void)fd_write_all(socket, (struct span){(const char *)&error, sizeof(error)});
}

static void note_outcome(struct store *store, int error)
{
    if (error != 0 && !store->failing)
        log_warning("cannot save incidents in %s: %s; they are kept in memory until it works again",
                    store->folder, strerror(error));
    else if (error == 0 && store->failing)
        log_info("incidents are saved in %s again", store->folder);
    store->failing = error != 0;
    store->unsaved = store->unsaved || store->failing;
    alarm_set(&store->gap, clock_now_ns() + (store->failing ? RETRY_GAP_NS : WRITE_GAP_NS));
}

static void on_written(void *owner, struct span output)
{
    struct store *store = owner;
    int error = ETIMEDOUT;

    if (output.size == sizeof(error))
        memcpy(&error, output.data, sizeof(error));
    if (error == 0)
        buf_consume(&store->dropped, store->dropped_told);
    store->writing = false;
    note_outcome(store, error);
}

static void start_writer(void *owner)
{
    struct store *store = owner;
    const struct helper_task task = {
        .owner = store,
        .keep_fd = store->state_fd,
        .limit_ns = WRITE_LIMIT_NS,
        .output_max = sizeof(int),
        .work = write_folder,
        .ended = on_written,
    };

    alarm_set(&store->gap, NEVER);
    if (!store->unsaved || store->writing)
        return;
    store->unsaved = false;
    store->dropped_told = store->dropped.size;
    store->writing = helper_start(store->writers, &task) != NULL;
    if (!store->writing)
        note_outcome(store, errno);
}

static struct store *create(struct ev_loop *loop, const char *folder)
{
    struct store *store = xcalloc(1, sizeof(*store));

    store->folder = folder != NULL ? xstrdup(folder) : NULL;
    TAILQ_INIT(&store->list);
    alarm_init(&store->gap, loop, start_writer, store);
    return store;
}

static void log_skipped(const char *path, const char *why)
{
    log_warning("skipped the incident %s: %s", path, why);
}

struct store *store_open(struct ev_loop *loop, const char *folder, int state_fd)
{
    struct store *store = create(loop, folder);
    const int error = folder != NULL ? load(store, NULL, log_skipped) : 0;

    if (error != 0)
        log_warning("cannot read earlier incidents in %s: %s", folder, strerror(error));
    store->state_fd = state_fd;
    store->writers = helpers_create(loop, WRITERS_MAX);
    return store;
}

struct store *store_read(const char *folder, const char *only_id, store_skipped *skipped)
{
    struct store *store = create(NULL, folder);
    const int error = load(store, only_id, skipped);

    if (error != 0) {
        store_close(&store);
        errno = error;
    }
    return store;
}

void store_close(struct store **storep)
{
    struct store *store = *storep;

    if (store == NULL)
        return;
    *storep = NULL;
    if (store->writers != NULL)
        alarm_set(&store->gap, NEVER);
    helpers_destroy(&store->writers);
    for (struct stored *stored = TAILQ_FIRST(&store->list), *next; stored != NULL; stored = next) {
        next = TAILQ_NEXT(stored, entry);
        free(stored);
    }
    buf_release(&store->dropped);
    free(store->folder);
    free(store);
}

void store_add(struct store *store, const char *id, uint64_t sequence, struct span record)
{
    remember(store, id, sequence, record);
    store->unsaved = store->folder != NULL;
    if (store->gap.due_ns == NEVER)
        start_writer(store);
}

const struct stored *store_oldest(const struct store *store)
{
    return TAILQ_FIRST(&store->list);
}

uint64_t store_last_sequence(const struct store *store)
{
    const struct stored *newest = TAILQ_LAST(&store->list, stored_list);

    return newest == NULL ? 0 : newest->sequence;
}

void store_flush(struct store *store, int64_t deadline_ns)
{
    helpers_finish(store->writers, deadline_ns);
    start_writer(store);
    helpers_finish(store->writers, deadline_ns);
}
