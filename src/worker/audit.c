/* audit.c: compare /proc/self with how it was. Runs in the template before its first fork, and in
 * a worker at its exit. Without /proc it finds nothing. */
#include "worker/audit.h"

#include <dirent.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/proc.h"
#include "channel/evidence.h"

/* A joined thread stays in /proc for a moment. */
#define THREAD_GRACE_NS (20 * MILLISECOND)

enum {
    NAMED_MAX = 16,
};

struct item {
    long number; /* of a thread or a descriptor */
    ino_t inode; /* 0 for a thread */
    bool socket;
};

struct census {
    struct item *items; /* by rising number */
    size_t count;
    struct buf memory;
};

static struct census known_threads, known_fds;

static int by_number(const void *a, const void *b)
{
    long left = ((const struct item *)a)->number, right = ((const struct item *)b)->number;

    return (left > right) - (left < right);
}

static void census_take(struct census *census, bool of_fds)
{
    DIR *folder = opendir(of_fds ? "/proc/self/fd" : "/proc/self/task");
    const struct dirent *entry;

    buf_clear(&census->memory);
    while (folder != NULL && (entry = readdir(folder)) != NULL) {
        long number = strtol(entry->d_name, NULL, 10);
        struct stat file = {0};

        if (entry->d_name[0] == '.' ||
            (of_fds && (number == dirfd(folder) || fstat((int)number, &file) != 0)))
            continue;
        buf_append(&census->memory, &(struct item){number, file.st_ino, S_ISSOCK(file.st_mode)},
                   sizeof(struct item));
    }
    if (folder != NULL)
        (void)closedir(folder);
    census->items = (struct item *)(void *)census->memory.data;
    census->count = census->memory.size / sizeof(struct item);
    if (census->count > 0)
        qsort(census->items, census->count, sizeof(struct item), by_number);
}

static bool census_has(const struct census *census, const struct item *item)
{
    const struct item *found =
        census->count > 0 ? bsearch(item, census->items, census->count, sizeof(*item), by_number)
                          : NULL;

    return found != NULL && found->inode == item->inode;
}

void audit_begin(void)
{
    census_take(&known_threads, false);
    census_take(&known_fds, true);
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
static bool describe_fd(struct buf *out, const struct item *item)
{
    static const char ours[] = "/memfd:mwpool-";
    int fd = (int)item->number;
    char link[64], target[PATH_MAX] = "";

    (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (fd <= STDERR_FILENO || evidence_owns_fd(fd) ||
        readlink(link, target, sizeof(target) - 1) < 0 ||
        strncmp(target, ours, sizeof(ours) - 1) == 0)
        return false;
    buf_printf(out, "descriptor %d (%s", fd, item->socket ? "socket" : target);
    if (item->socket && !append_address(out, " connected to ", fd, true))
        append_address(out, " bound to ", fd, false);
    buf_printf(out, ")");
    return true;
}

static bool describe_thread(struct buf *out, const struct item *item, int64_t patient_until_ns)
{
    struct proc_stat thread;

    while (proc_stat((pid_t)item->number, &thread)) {
        if (clock_now_ns() >= patient_until_ns) {
            buf_printf(out, "thread %ld \"%s\"", item->number, thread.name);
            return true;
        }
        (void)nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    }
    return false;
}

static void report_kind(struct buf *out, bool of_fds, unsigned scope)
{
    int64_t patient_until_ns = clock_now_ns() + THREAD_GRACE_NS;
    struct census now = {0};
    struct buf phrase = {0};
    size_t found = 0;

    census_take(&now, of_fds);
    for (size_t i = 0; i < now.count; i++) {
        const struct item *item = &now.items[i];
        unsigned fd_kind = item->socket ? AUDIT_SOCKETS : AUDIT_FILES;

        if ((scope & (of_fds ? fd_kind : AUDIT_THREADS)) == 0 ||
            census_has(of_fds ? &known_fds : &known_threads, item))
            continue;
        buf_clear(&phrase);
        if ((of_fds ? describe_fd(&phrase, item)
                    : describe_thread(&phrase, item, patient_until_ns)) &&
            ++found <= NAMED_MAX)
            buf_printf(out, "%s%s", out->size > 0 ? ", " : "", buf_text(&phrase));
    }
    if (found > NAMED_MAX)
        buf_printf(out, " and %zu more", found - NAMED_MAX);
    buf_release(&phrase);
    buf_release(&now.memory);
}

void audit_report(struct buf *out, unsigned scope)
{
    report_kind(out, false, scope);
    report_kind(out, true, scope);
}
