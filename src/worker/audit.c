/* audit.c: compare /proc/self with how it was. Runs in the template before its first fork, and in
 * a worker at its exit. Without /proc it finds nothing. */
#include "worker/audit.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/major.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"
#include "channel/evidence.h"
#include "worker/runtime.h"

/* A joined thread stays in /proc for a moment. */
#define THREAD_GRACE_NS (20 * MILLISECOND)

enum {
    NAMED_MAX = 16,
};

static struct audit_list known;

static int compare_items(const void *a, const void *b)
{
    const struct audit_item *left = a, *right = b;

    if ((left->kind == AUDIT_THREAD) != (right->kind == AUDIT_THREAD))
        return left->kind == AUDIT_THREAD ? -1 : 1;
    return (left->number > right->number) - (left->number < right->number);
}

static bool is_known(const struct audit_item *item)
{
    const struct audit_item *found =
        known.count > 0 ? bsearch(item, known.items, known.count, sizeof(*item), compare_items)
                        : NULL;

    return found != NULL && found->inode == item->inode;
}

static bool is_same_file(const struct stat *file, int fd)
{
    struct stat other;

    return fstat(fd, &other) == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

static enum audit_kind kind_of(int fd, const struct stat *file)
{
    int flags = fcntl(fd, F_GETFL);
    bool is_file = S_ISREG(file->st_mode) || S_ISDIR(file->st_mode);

    /* /dev/null and its like, and copies of the output that all processes share anyway. */
    if ((flags & O_PATH) != 0 || (S_ISCHR(file->st_mode) && major(file->st_rdev) == MEM_MAJOR) ||
        is_same_file(file, STDOUT_FILENO) || is_same_file(file, STDERR_FILENO))
        return AUDIT_HARMLESS;
    if (is_file && (flags & O_ACCMODE) == O_RDONLY)
        return AUDIT_READ_FILE;
    return is_file && (flags & O_APPEND) != 0 ? AUDIT_APPEND_FILE : AUDIT_UNSHARABLE;
}

/* False if the descriptor is the runtime's, or has just been closed. */
static bool examine_fd(struct audit_item *item)
{
    int fd = (int)item->number;
    struct stat file;

    if (fd <= STDERR_FILENO || evidence_owns_fd(fd) || fstat(fd, &file) != 0)
        return false;
    item->inode = file.st_ino;
    item->kind = kind_of(fd, &file);
    return true;
}

static void add_from(struct audit_list *list, bool of_fds, unsigned kinds)
{
    DIR *folder = opendir(of_fds ? "/proc/self/fd" : "/proc/self/task");
    const struct dirent *entry;

    if (folder == NULL)
        return;
    while ((entry = readdir(folder)) != NULL) {
        struct audit_item item = {strtol(entry->d_name, NULL, 10), 0, AUDIT_THREAD};

        if (entry->d_name[0] == '.' ||
            (of_fds && (item.number == dirfd(folder) || !examine_fd(&item))) ||
            (item.kind & kinds) == 0 || is_known(&item))
            continue;
        list->items = xreallocarray(list->items, list->count + 1, sizeof(item));
        list->items[list->count++] = item;
    }
    (void)closedir(folder);
}

void audit_find(struct audit_list *list, unsigned kinds)
{
    if ((kinds & AUDIT_THREAD) != 0)
        add_from(list, false, kinds);
    if (kinds != AUDIT_THREAD)
        add_from(list, true, kinds);
    if (list->count > 0)
        qsort(list->items, list->count, sizeof(*list->items), compare_items);
}

void audit_release(struct audit_list *list)
{
    free(list->items);
    *list = (struct audit_list){0};
}

void audit_begin(void)
{
    struct audit_list now = {0};

    audit_release(&known);
    audit_find(&now, AUDIT_ALL);
    known = now;
}

static bool append_address(struct buf *out, const char *prefix, int fd, bool of_peer)
{
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_storage storage;
    } address = {.storage = {0}};
    socklen_t size = sizeof(address);
    char host[NI_MAXHOST], port[NI_MAXSERV];

    if ((of_peer ? getpeername(fd, &address.any, &size) : getsockname(fd, &address.any, &size)) !=
        0)
        return false;
    if (address.any.sa_family == AF_UNIX) {
        const char *path = address.local.sun_path;
        bool abstract = path[0] == '\0';

        if (abstract && path[1] == '\0')
            return false;
        buf_printf(out, "%sunix:%s%.107s", prefix, abstract ? "@" : "", path + abstract);
        return true;
    }
    if (getnameinfo(&address.any, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    buf_printf(out, address.any.sa_family == AF_INET6 ? "%s[%s]:%s" : "%s%s:%s", prefix, host,
               port);
    return true;
}

/* These two describe an item, or are false if it is nothing to report. */
static bool describe_fd(struct buf *out, const struct audit_item *item)
{
    static const char ours[] = "/memfd:mwpool-";
    int fd = (int)item->number;
    char link[64], target[PATH_MAX] = "";

    (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (readlink(link, target, sizeof(target) - 1) < 0 ||
        strncmp(target, ours, sizeof(ours) - 1) == 0)
        return false;

    bool is_socket = text_glob("socket:*", target);
    buf_printf(out, "descriptor %d (%s", fd, is_socket ? "socket" : target);
    if (is_socket && !append_address(out, " connected to ", fd, true))
        append_address(out, " bound to ", fd, false);
    buf_printf(out, ")");
    return true;
}

static bool describe_thread(struct buf *out, const struct audit_item *item, int64_t grace_end_ns)
{
    struct proc_stat thread;

    while (proc_stat((pid_t)item->number, &thread)) {
        if (clock_now_ns() >= grace_end_ns) {
            buf_printf(out, "thread %ld \"%s\"", item->number, thread.name);
            return true;
        }
        (void)nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    }
    return false;
}

static void append_origin(struct buf *out, const struct audit_item *item)
{
    char place[PATH_MAX] = "";

    if (runtime.host.origin != NULL)
        runtime.host.origin(item->kind == AUDIT_THREAD, item->number, place, sizeof(place));
    if (place[0] != '\0')
        buf_printf(out, " from %s", place);
}

void audit_describe(struct buf *out, const struct audit_list *list)
{
    int64_t grace_end_ns = clock_now_ns() + THREAD_GRACE_NS;
    struct buf phrase = {0};
    size_t found = 0;

    for (size_t i = 0; i < list->count; i++) {
        const struct audit_item *item = &list->items[i];

        buf_clear(&phrase);
        if (!(item->kind == AUDIT_THREAD ? describe_thread(&phrase, item, grace_end_ns)
                                         : describe_fd(&phrase, item)) ||
            ++found > NAMED_MAX)
            continue;
        append_origin(&phrase, item);
        buf_printf(out, "%s%s", out->size > 0 ? ", " : "", buf_text(&phrase));
    }
    if (found > NAMED_MAX)
        buf_printf(out, " and %zu more", found - NAMED_MAX);
    buf_release(&phrase);
}
