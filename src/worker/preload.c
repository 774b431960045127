/* preload.c: decide what may cross the fork. Runs in a template that holds the pool's code, and at
 * the birth of its workers. */
#include "worker/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "worker/audit.h"
#include "worker/pool_settings.h"
#include "worker/process.h"
#include "worker/resources.h"
#include "worker/runtime.h"

static struct audit_list files; /* that each worker opens again */
static struct audit_list threads;
static _Thread_local bool in_trial_fork;

/* Registered before the code's own handlers, so it runs after them. */
static void before_fork(void)
{
    if (in_trial_fork)
        audit_find(&threads, AUDIT_THREAD);
}

bool preload_begin(void)
{
    audit_begin();
    errno = pthread_atfork(before_fork, NULL, NULL);
    if (errno != 0)
        mw_boot_error("cannot watch for forks: %s", strerror(errno));
    return !boot_has_failed();
}

/* Some libraries, such as OpenBLAS, stop their threads for a fork. Only a fork shows which. */
static void describe_threads(struct buf *found)
{
    audit_find(&threads, AUDIT_THREAD);
    if (threads.count == 0)
        return;
    audit_release(&threads);
    runtime_step("trying a fork");
    in_trial_fork = true;

    pid_t child = process_fork();
    if (child == 0)
        _exit(EXIT_SUCCESS);
    in_trial_fork = false;
    if (child < 0)
        mw_boot_error("cannot fork: %s", strerror(errno));
    else
        process_await(child);
    audit_describe(found, &threads);
    audit_release(&threads);
}

static void describe_descriptors(struct buf *found)
{
    struct audit_list descriptors = {0};

    audit_find(&descriptors, AUDIT_UNSHARABLE);
    audit_describe(found, &descriptors);
    audit_release(&descriptors);
}

static void object(const char *found)
{
    static const char advice[] = "workers would share such descriptors and lose such threads, so "
                                 "open them in a resource, or set preload: false";

    if (pool_settings.strict_fork)
        mw_boot_error("strict_fork: open before the fork: %s; %s", found, advice);
    else
        log_warning("open before the fork: %s; %s", found, advice);
}

/* Descriptors that a shared resource opens are declared. No thread can be: none survives a fork. */
bool preload_finish(void)
{
    struct buf found = {0};

    describe_descriptors(&found);
    audit_find(&files, AUDIT_APPEND_FILE);
    if (resources_open(true)) {
        audit_find(&files, AUDIT_READ_FILE);
        describe_threads(&found);
    }
    if (found.size > 0 && !boot_has_failed())
        object(buf_text(&found));
    buf_release(&found);
    return !boot_has_failed();
}

static bool reopen(int fd)
{
    char path[64];
    int flags = fcntl(fd, F_GETFL);
    int on_exec = (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0;
    off_t offset = lseek(fd, 0, SEEK_CUR); /* some files in /proc have none */

    (void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);

    int own = open(path, (flags & ~(O_NOFOLLOW | O_TMPFILE)) | O_CLOEXEC);
    bool done = own >= 0 && (offset <= 0 || lseek(own, offset, SEEK_SET) >= 0) &&
                dup3(own, fd, on_exec) >= 0;
    fd_close(&own);
    return done;
}

bool preload_separate_files(void)
{
    for (size_t i = 0; i < files.count; i++) {
        struct audit_item *item = &files.items[i];
        struct stat file;

        /* The code may have closed it since. */
        if (fstat((int)item->number, &file) != 0 || file.st_ino != item->inode ||
            reopen((int)item->number))
            continue;

        struct buf name = {0};
        int error = errno;
        audit_describe(&name, &(struct audit_list){item, 1});
        mw_boot_error("cannot open %s again for this worker: %s", buf_text(&name), strerror(error));
        buf_release(&name);
        return false;
    }
    return true;
}
