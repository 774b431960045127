/* waiting.c: find in /proc who waits to read a pipe. Runs in a worker. */
#include "waiting.h"

#include <errno.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/proc.h"

#define FILE_MAX (64 * KIB)

enum {
    POLLED_MAX = 64,
    THREADS_MAX = 512,
};

struct search {
    struct stat pipe;
    pid_t pid;
};

static bool is_the_pipe(const struct search *search, unsigned long fd)
{
    char path[64];
    struct stat file;

    (void)snprintf(path, sizeof(path), "/proc/%d/fd/%lu", (int)search->pid, fd);
    return stat(path, &file) == 0 && file.st_ino == search->pipe.st_ino &&
           file.st_dev == search->pipe.st_dev;
}

static bool peek(const struct search *search, unsigned long address, void *copy, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in the other process */
    const struct iovec theirs = {(void *)address, size};

    return process_vm_readv(search->pid, &(struct iovec){copy, size}, 1, &theirs, 1, 0) ==
           (ssize_t)size;
}

static bool polls(const struct search *search, unsigned long address, size_t count)
{
    struct pollfd fds[POLLED_MAX];

    count = MIN(count, COUNT_OF(fds));
    if (!peek(search, address, fds, count * sizeof(*fds)))
        return false;
    for (size_t i = 0; i < count; i++) {
        if ((fds[i].events & POLLIN) != 0 && is_the_pipe(search, (unsigned)fds[i].fd))
            return true;
    }
    return false;
}

static bool selects(const struct search *search, unsigned long address, unsigned long count)
{
    unsigned long first; /* of the words of its set */

    if (!peek(search, address, &first, sizeof(first)))
        return false;
    for (unsigned long fd = 0; fd < MIN(count, (unsigned long)NFDBITS); fd++) {
        if ((first >> fd & 1) != 0 && is_the_pipe(search, fd))
            return true;
    }
    return false;
}

/* The file has a thread's system call and its arguments, or a word. */
static enum waiting judge_thread(const struct search *search, const char *text)
{
    char *rest = NULL;
    const long number = strtol(text, &rest, 10);

    if (rest == text)
        return WAITING_NOT;

    const unsigned long first = strtoul(rest, &rest, 16);
    const unsigned long second = strtoul(rest, &rest, 16);
    switch (number) {
    case SYS_read:
    case SYS_readv:
    case SYS_splice:
        return is_the_pipe(search, first) ? WAITING_BLOCKS : WAITING_NOT;
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_ppoll:
        return polls(search, first, second) ? WAITING_BLOCKS : WAITING_NOT;
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6:
        return selects(search, second, first) ? WAITING_BLOCKS : WAITING_NOT;
    default:
        return WAITING_NOT;
    }
}

/* That of an epoll descriptor lists the files that it watches. */
static enum waiting judge_descriptor(const struct search *search, const char *text)
{
    char wanted[48];

    (void)snprintf(wanted, sizeof(wanted), " ino:%jx sdev:", (uintmax_t)search->pipe.st_ino);
    return strstr(text, wanted) != NULL ? WAITING_LISTENS : WAITING_NOT;
}

/* The strongest finding in those of the process's files that match. */
static enum waiting judge_files(const struct search *search, const char *pattern,
                                enum waiting (*judge)(const struct search *, const char *text))
{
    char path[64];
    const int folder_size = snprintf(path, sizeof(path), "/proc/%d/", (int)search->pid);
    enum waiting found = WAITING_UNKNOWN;
    struct buf text = {0};
    glob_t files = {0};
    bool read_any = false;

    (void)snprintf(path, sizeof(path), "/proc/%d/%s", (int)search->pid, pattern);
    (void)glob(path, GLOB_NOSORT, NULL, &files); /* then there are none */
    for (size_t i = 0; i < files.gl_pathc; i++) {
        buf_clear(&text);
        if (!proc_read(search->pid, files.gl_pathv[i] + folder_size, &text, FILE_MAX))
            continue;

        const enum waiting each = judge(search, buf_text(&text));
        found = read_any ? MAX(found, each) : each;
        read_any = true;
    }
    globfree(&files);
    buf_release(&text);
    return found;
}

enum waiting waiting_for(int pipe)
{
    struct search search;
    struct proc_family family;
    struct proc_stat stat;
    enum waiting found = WAITING_NOT;

    if (fstat(pipe, &search.pipe) != 0)
        return WAITING_UNKNOWN;
    proc_descendants(getpid(), &family);
    for (size_t i = 0; i < family.count; i++) {
        search.pid = family.pids[i];

        const enum waiting threads = judge_files(&search, "task/*/syscall", judge_thread);
        if (threads == WAITING_BLOCKS)
            return threads;
        if (judge_files(&search, "fdinfo/*", judge_descriptor) == WAITING_LISTENS)
            found = WAITING_LISTENS;
        else if (threads == WAITING_UNKNOWN && proc_stat(search.pid, &stat) && stat.state == 'S')
            found = MAX(found, threads); /* one that is starting or ending hides for a moment */
    }
    return found;
}

bool waiting_at_rest(void)
{
    struct proc_thread threads[THREADS_MAX];
    struct proc_family family;

    proc_descendants(getpid(), &family);
    for (size_t i = 0; i < family.count; i++) {
        const size_t count = proc_threads(family.pids[i], threads, THREADS_MAX);

        for (size_t j = 0; j < MIN(count, COUNT_OF(threads)); j++) {
            if (threads[j].stat.state == 'R' || threads[j].stat.state == 'D')
                return false;
        }
    }
    return true;
}
