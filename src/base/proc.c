/* proc.c: read and parse the files under /proc. */
#include "base/proc.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

enum {
    SMALL_FILE_BYTES = 4096,
    STATUS_BYTES_MAX = 1024 * 1024, /* it lists every group of the user's */
    ENVIRONMENT_BYTES_MAX = 1024 * 1024,
    KILL_ROUNDS_MAX = 16,
};

/* Fields of a stat file, numbered as in proc(5). */
enum {
    STAT_PARENT = 4,
    STAT_SESSION = 6,
    STAT_USER_TICKS = 14,
    STAT_SYSTEM_TICKS = 15,
    STAT_THREADS = 20,
    STAT_START = 22,
};

static int open_file(pid_t pid, const char *name)
{
    char path[96];

    (void)snprintf(path, sizeof(path), "/proc/%d/%s", (int)pid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* The kernel hands over a small file in one read. */
static bool read_small(pid_t pid, const char *name, char text[SMALL_FILE_BYTES])
{
    int fd = open_file(pid, name);
    ssize_t size = fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(fd, text, SMALL_FILE_BYTES - 1));

    fd_close(&fd);
    text[MAX(size, 0)] = '\0';
    return size > 0;
}

bool proc_read(pid_t pid, const char *name, struct buf *out, size_t limit)
{
    int fd = open_file(pid, name);
    ssize_t size = fd < 0 ? -1 : 1;

    while (size > 0 && limit > 0) {
        size_t wanted = MIN(limit, (size_t)SMALL_FILE_BYTES);
        char *end = buf_reserve(out, wanted);

        size = end == NULL ? -1 : TEMP_FAILURE_RETRY(read(fd, end, wanted));
        if (size > 0) {
            buf_commit(out, (size_t)size);
            limit -= (size_t)size;
        }
    }
    fd_close(&fd);
    return size >= 0;
}

bool proc_has_role(pid_t pid, const char *role)
{
    char title[SMALL_FILE_BYTES];
    char wanted[64];
    size_t size = (size_t)snprintf(wanted, sizeof(wanted), "mwpool: %s", role);

    return read_small(pid, "cmdline", title) && strncmp(title, wanted, size) == 0;
}

int64_t proc_variable(pid_t pid, const char *name)
{
    struct buf environment = {0};
    char label[64];
    size_t size = (size_t)snprintf(label, sizeof(label), "%s=", name);

    (void)proc_read(pid, "environ", &environment, ENVIRONMENT_BYTES_MAX); /* then it has none */

    const char *text = buf_text(&environment);
    const char *at = environment.failed ? NULL : memmem(text, environment.size, label, size);
    int64_t number = at == NULL ? PROC_UNKNOWN : strtoll(at + size, NULL, 10);

    buf_release(&environment);
    return number;
}

uint64_t proc_labelled(const char *text, const char *label, int base)
{
    const char *at = strstr(text, label);

    return at == NULL ? 0 : strtoull(at + strlen(label), NULL, base);
}

int64_t proc_tick_ns(void)
{
    return SECOND / sysconf(_SC_CLK_TCK);
}

static bool read_stat(pid_t pid, const char *name, struct proc_stat *stat)
{
    char text[SMALL_FILE_BYTES];
    int64_t fields[STAT_START + 1] = {0};

    if (!read_small(pid, name, text))
        return false;

    /* The name may hold spaces and parentheses of its own. */
    const char *open = strchr(text, '(');
    const char *close = strrchr(text, ')');

    if (open == NULL || close == NULL || close < open || strlen(close) < 4)
        return false;

    const char *rest = close + 3;

    for (size_t i = STAT_PARENT; i < COUNT_OF(fields); i++) {
        char *end;

        fields[i] = strtoll(rest, &end, 10);
        rest = end;
    }
    *stat = (struct proc_stat){
        .pid = (pid_t)strtol(text, NULL, 10),
        .parent = (pid_t)fields[STAT_PARENT],
        .session = (pid_t)fields[STAT_SESSION],
        .state = close[2],
        .start_ticks = (uint64_t)fields[STAT_START],
        .cpu_ns = (fields[STAT_USER_TICKS] + fields[STAT_SYSTEM_TICKS]) * proc_tick_ns(),
        .threads = fields[STAT_THREADS],
    };
    memcpy(stat->name, open + 1, MIN((size_t)(close - open - 1), sizeof(stat->name) - 1));
    return true;
}

bool proc_stat(pid_t pid, struct proc_stat *stat)
{
    return read_stat(pid, "stat", stat);
}

bool proc_sample(pid_t pid, struct proc_sample *sample)
{
    char text[SMALL_FILE_BYTES];
    struct buf status = {0};

    *sample = (struct proc_sample){
        .taken_ns = clock_now_ns(),
        .run_ns = PROC_UNKNOWN,
        .syscall = PROC_UNKNOWN,
    };
    if (!proc_stat(pid, &sample->stat))
        return false;
    /* A kernel that keeps no such figures may show zeros. */
    if (read_small(pid, "schedstat", text) && text[0] != '0')
        sample->run_ns = strtoll(text, NULL, 10);
    if (proc_read(pid, "status", &status, SMALL_FILE_BYTES))
        sample->tracer = (pid_t)proc_labelled(buf_text(&status), "\nTracerPid:", 10);
    buf_release(&status);
    if (sample->stat.state == 'R')
        return true;
    if (read_small(pid, "syscall", text) && text[0] >= '0' && text[0] <= '9')
        sample->syscall = strtoll(text, NULL, 10);
    if (read_small(pid, "wchan", text) && text[0] != '0')
        memcpy(sample->wchan, text, strnlen(text, sizeof(sample->wchan) - 1));
    return true;
}

/* The second field of statm is the resident pages, and the third those of them that files back. */
static int64_t resident_bytes(pid_t pid, bool with_files)
{
    char text[SMALL_FILE_BYTES];
    char *rest = read_small(pid, "statm", text) ? strchr(text, ' ') : NULL;

    if (rest == NULL)
        return PROC_UNKNOWN;

    const int64_t pages = strtoll(rest, &rest, 10);
    return (pages - (with_files ? 0 : strtoll(rest, NULL, 10))) * sysconf(_SC_PAGESIZE);
}

int64_t proc_resident_bytes(pid_t pid)
{
    return resident_bytes(pid, true);
}

int64_t proc_anonymous_bytes(pid_t pid)
{
    return resident_bytes(pid, false);
}

int64_t proc_private_bytes(pid_t pid)
{
    char text[SMALL_FILE_BYTES];

    if (!read_small(pid, "smaps_rollup", text))
        return PROC_UNKNOWN;

    return (int64_t)(proc_labelled(text, "\nPrivate_Dirty:", 10) * KIB);
}

int64_t proc_written_bytes(pid_t pid)
{
    char path[32];

    (void)snprintf(path, sizeof(path), "/proc/%d/smaps", (int)pid);

    FILE *file = fopen(path, "re");
    if (file == NULL)
        return PROC_UNKNOWN;

    char *line = NULL;
    size_t capacity = 0;
    uint64_t total = 0, dirty = 0, anonymous = 0;
    while (getline(&line, &capacity, file) > 0) {
        if (text_glob("Private_Dirty:*", line))
            dirty = proc_labelled(line, ":", 10);
        else if (text_glob("Anonymous:*", line))
            anonymous = proc_labelled(line, ":", 10);
        else if (text_glob("VmFlags:*", line)) /* a mapping's last line; "ms" is MAP_SHARED */
            total += strstr(line, " ms") != NULL ? dirty : MIN(dirty, anonymous);
    }
    free(line);
    (void)fclose(file);
    return (int64_t)(total * KIB);
}

/* The next entry whose name is a number; 0 at the end. */
static pid_t next_id(DIR *folder)
{
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9')
            return (pid_t)strtol(entry->d_name, NULL, 10);
    }
    return 0;
}

static bool read_thread(pid_t pid, pid_t id, struct proc_thread *thread)
{
    char name[48];
    struct buf status = {0};

    (void)snprintf(name, sizeof(name), "task/%d/stat", (int)id);
    if (!read_stat(pid, name, &thread->stat))
        return false;
    (void)snprintf(name, sizeof(name), "task/%d/status", (int)id);

    bool found = proc_read(pid, name, &status, STATUS_BYTES_MAX);

    thread->blocked_signals = proc_labelled(buf_text(&status), "\nSigBlk:", 16);
    thread->caught_signals = proc_labelled(buf_text(&status), "\nSigCgt:", 16);
    buf_release(&status);
    return found;
}

int64_t proc_descriptors(pid_t pid)
{
    char path[32];
    int64_t count = 0;

    (void)snprintf(path, sizeof(path), "/proc/%d/fd", (int)pid);

    DIR *folder = opendir(path);
    if (folder == NULL)
        return PROC_UNKNOWN;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;)
        count += entry->d_name[0] != '.';
    (void)closedir(folder);
    return count;
}

size_t proc_threads(pid_t pid, struct proc_thread *threads, size_t capacity)
{
    char path[48];
    size_t count = 0;

    (void)snprintf(path, sizeof(path), "/proc/%d/task", (int)pid);

    DIR *folder = opendir(path);

    if (folder == NULL)
        return 0;
    /* The kernel lists the main thread first. */
    for (pid_t id; (id = next_id(folder)) != 0;) {
        if (count >= capacity || read_thread(pid, id, &threads[count]))
            count++;
    }
    closedir(folder);
    return count;
}

bool proc_table_read(struct proc_table *table)
{
    DIR *folder = opendir("/proc");
    struct buf rows = {0};

    *table = (struct proc_table){0};
    if (folder == NULL)
        return false;
    for (pid_t pid; (pid = next_id(folder)) != 0;) {
        struct proc_stat row;

        if (proc_stat(pid, &row))
            buf_append(&rows, &row, sizeof(row));
    }
    closedir(folder);
    if (rows.failed) {
        buf_release(&rows);
        errno = ENOMEM;
        return false;
    }
    table->rows = (struct proc_stat *)(void *)rows.data;
    table->count = rows.size / sizeof(struct proc_stat);
    return true;
}

void proc_table_release(struct proc_table *table)
{
    free(table->rows);
    *table = (struct proc_table){0};
}

struct proc_table proc_children(void)
{
    struct proc_table table = {0};
    siginfo_t info;
    size_t count = 0;

    if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || !proc_table_read(&table))
        return table;

    const pid_t self = getpid();
    for (size_t i = 0; i < table.count; i++) {
        if (table.rows[i].parent == self)
            table.rows[count++] = table.rows[i];
    }
    table.count = count;
    return table;
}

static int compare_pid(const void *key, const void *row)
{
    return *(const pid_t *)key - ((const struct proc_stat *)row)->pid;
}

const struct proc_stat *proc_table_find(const struct proc_table *table, pid_t pid)
{
    return table->count > 0
               ? bsearch(&pid, table->rows, table->count, sizeof(*table->rows), compare_pid)
               : NULL;
}

static bool is_among(const pid_t *pids, size_t count, pid_t pid)
{
    while (count > 0 && pids[count - 1] != pid)
        count--;
    return count > 0;
}

static bool descends_from(const struct proc_table *table, const struct proc_stat *row,
                          const pid_t *roots, size_t root_count)
{
    /* The table is not one instant's, so reused pids could make a circle. */
    for (size_t steps = 0; row != NULL && steps < table->count; steps++) {
        if (is_among(roots, root_count, row->parent) || is_among(roots, root_count, row->session))
            return true;
        row = proc_table_find(table, row->parent);
    }
    return false;
}

/* Each thread has its own children. False if there is no list of them. */
static bool add_children(pid_t pid, struct proc_family *family)
{
    char name[48], text[SMALL_FILE_BYTES];
    bool listed = false;

    (void)snprintf(name, sizeof(name), "/proc/%d/task", (int)pid);

    DIR *folder = opendir(name);
    if (folder == NULL)
        return false;
    for (pid_t id; (id = next_id(folder)) != 0;) {
        char *rest = text;

        (void)snprintf(name, sizeof(name), "task/%d/children", (int)id);
        errno = 0;
        listed |= read_small(pid, name, text) || errno == 0;
        for (pid_t child; (child = (pid_t)strtol(rest, &rest, 10)) > 0 && *rest == ' ' &&
                          family->count < PROC_FAMILY_MAX;)
            family->pids[family->count++] = child;
    }
    (void)closedir(folder);
    return listed;
}

void proc_descendants(pid_t pid, struct proc_family *family)
{
    struct proc_table table;

    family->count = 0;
    if (add_children(pid, family)) {
        for (size_t i = 0; i < family->count; i++)
            (void)add_children(family->pids[i], family); /* it may have gone */
    } else if (proc_table_read(&table)) {
        for (size_t i = 0; i < table.count && family->count < PROC_FAMILY_MAX; i++) {
            if (table.rows[i].pid != pid && descends_from(&table, &table.rows[i], &pid, 1))
                family->pids[family->count++] = table.rows[i].pid;
        }
        proc_table_release(&table);
    }
}

int64_t proc_sum_descendants(pid_t pid, proc_measure *measure)
{
    struct proc_family family;
    int64_t sum = 0;

    proc_descendants(pid, &family);
    for (size_t i = 0; i < family.count; i++) {
        const int64_t bytes = measure(family.pids[i]);

        sum += MAX(bytes, 0);
    }
    return sum;
}

/* Stops the descendants that are not yet in `stopped`, a list of pids, and adds them to it. */
static void stop_descendants(const pid_t *roots, size_t root_count, struct buf *stopped)
{
    struct proc_table table;

    if (!proc_table_read(&table))
        return;
    for (size_t i = 0; i < table.count; i++) {
        const struct proc_stat *row = &table.rows[i];
        const pid_t *known = (const pid_t *)(const void *)stopped->data;

        if (is_among(roots, root_count, row->pid) ||
            !descends_from(&table, row, roots, root_count) ||
            is_among(known, stopped->size / sizeof(pid_t), row->pid))
            continue;
        if (kill(row->pid, SIGSTOP) == 0) {
            buf_append(stopped, &row->pid, sizeof(row->pid));
            if (stopped->failed)
                (void)kill(row->pid, SIGKILL);
        }
    }
    proc_table_release(&table);
}

/* Leaves the roots that exist at the front of the list, and returns how many they are. */
static size_t stop_trees(pid_t *roots, size_t root_count, struct buf *stopped)
{
    size_t living = 0;

    for (size_t i = 0; i < root_count; i++) {
        if (roots[i] > 1 && kill(roots[i], SIGSTOP) == 0)
            roots[living++] = roots[i];
    }
    /* A process with a signal pending cannot complete a fork, so a round that finds nobody new
     * has found them all. */
    for (int round = 0; living > 0 && round < KILL_ROUNDS_MAX; round++) {
        size_t size_before = stopped->size;

        stop_descendants(roots, living, stopped);
        if (stopped->size == size_before)
            break;
    }
    return living;
}

size_t proc_hold_trees(pid_t *roots, size_t root_count, void (*meanwhile)(void), int number)
{
    struct buf stopped = {0};
    const size_t living = stop_trees(roots, root_count, &stopped);
    const pid_t *pids = (const pid_t *)(const void *)stopped.data;
    size_t count = stopped.size / sizeof(pid_t);

    if (meanwhile != NULL)
        meanwhile();
    /* Youngest first: a parent's death would wake its stopped group with SIGCONT. */
    for (size_t i = count; i > 0; i--)
        (void)kill(pids[i - 1], number);
    for (size_t i = 0; i < living; i++)
        (void)kill(roots[i], number);
    buf_release(&stopped);
    return count;
}

size_t proc_kill_trees(pid_t *roots, size_t root_count)
{
    return proc_hold_trees(roots, root_count, NULL, SIGKILL);
}

size_t proc_kill_tree(pid_t root)
{
    return proc_kill_trees(&root, 1);
}
