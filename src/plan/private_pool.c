/* private_pool.c: start, hear and end a server as a child. Runs in `mwpool run`. Owns the child and
 * its folder. */
#include "plan/private_pool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/proc.h"
#include "plan/console.h"
#include "plan/folder.h"
#include "plan/url.h"
#include "plan/value.h"
#include "plan/waiting.h"

#define BOOT_LIMIT_NS (130 * SECOND) /* its own limit comes first, and says more */
#define STOP_LIMIT_NS (2 * SECOND)   /* for each way of asking */
#define LINE_MAX_BYTES (64 * KIB)

enum {
    FLAGS_MAX = 8,
};

struct private_pool {
    struct ev_loop *loop;
    struct folder folder;
    char *endpoint;
    pid_t pid;
    int output_fd;
    int notify_fd;
    ev_io output;
    ev_io notify;
    ev_child child;
    struct buf unfinished_line;
    struct buf boot_errors;
    bool ready;
    bool exited;
    bool settled; /* either */
};

/* Workers' lines are the actors' own. The server's trouble reaches the user as a failure. */
static void show_line(struct private_pool *pool, struct span line)
{
    json_t *entry = json_loadb(line.data, line.size, 0, NULL);
    const char *message = value_text(entry, "message");
    const char *role = value_text(entry, "role");
    const char *level_name = value_text(entry, "level");
    enum log_level level = LEVEL_INFO;
    bool is_log = message != NULL && role != NULL && level_name != NULL &&
                  console_parse_level(level_name, &level);
    const char *traceback = is_log ? value_text(entry, "traceback") : NULL;
    char *whole = is_log ? xasprintf("%s%s%s", message, traceback != NULL ? "\n" : "",
                                     traceback != NULL ? traceback : "")
                         : NULL;
    char *text = url_text_shown(is_log ? span_of(whole) : line);

    if (!pool->ready && (!is_log || level == LEVEL_ERROR)) {
        if (pool->boot_errors.size < LINE_MAX_BYTES)
            buf_printf(&pool->boot_errors, "\n%s", text);
    } else if (is_log && strcmp(role, "worker") != 0) {
        console_say(LEVEL_DEBUG, "private pool: %s", text);
    } else {
        console_say(level, "%s", text);
    }
    free(text);
    free(whole);
    json_decref(entry);
}

/* False if there is nothing more for now. */
static bool read_output(struct private_pool *pool)
{
    struct buf *pending = &pool->unfinished_line;
    char chunk[16 * KIB];
    ssize_t size = read(pool->output_fd, chunk, sizeof(chunk));

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (size <= 0)
        ev_io_stop(pool->loop, &pool->output);
    buf_append(pending, chunk, (size_t)MAX(size, 0));
    while (pending->size > 0) {
        const char *end = memchr(pending->data, '\n', pending->size);
        size_t length = end != NULL ? (size_t)(end - pending->data) : pending->size;

        if (end == NULL && size > 0 && length < LINE_MAX_BYTES)
            break;
        show_line(pool, (struct span){pending->data, length});
        buf_consume(pending, length + (end != NULL));
    }
    return size > 0;
}

static void on_output(struct ev_loop *loop UNUSED, ev_io *io, int events UNUSED)
{
    read_output(CONTAINER_OF(io, struct private_pool, output));
}

static void on_notify(struct ev_loop *loop UNUSED, ev_io *io, int events UNUSED)
{
    struct private_pool *pool = CONTAINER_OF(io, struct private_pool, notify);
    char news[256];
    ssize_t size = read(io->fd, news, sizeof(news));

    if (size > 0 && memmem(news, (size_t)size, "READY=1", strlen("READY=1")) != NULL)
        pool->ready = pool->settled = true;
}

static void on_exit_of_child(struct ev_loop *loop, ev_child *child, int events UNUSED)
{
    struct private_pool *pool = CONTAINER_OF(child, struct private_pool, child);

    ev_child_stop(loop, child);
    pool->exited = pool->settled = true;
    /* No more than a pipe holds, in case something that escaped it is still writing. */
    for (int reads = 0; reads < 64 && read_output(pool); reads++)
        continue;
}

/* We read no answers while we are suspended, or while the log waits for its reader. */
static bool write_settings(const char *path, const char *pool)
{
    FILE *file = fopen(path, "wxe");

    if (file == NULL)
        return false;
    fprintf(file,
            "log_format: json\nlog_level: %s\nshutdown_timeout: 0\nsend_timeout: 365d\n"
            "pools:\n  default: %s\n",
            console_wants(LEVEL_DEBUG) ? "debug" : "info", pool);
    return fclose(file) == 0;
}

/* The server says when it is ready as it would to systemd. */
static bool open_notify(struct private_pool *pool, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path, sizeof(address->sun_path), "%s/notify", pool->folder.path);
    pool->notify_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return pool->notify_fd >= 0 &&
           bind(pool->notify_fd, (struct sockaddr *)address, sizeof(*address)) == 0;
}

static _Noreturn void become_server(const char *const *arguments, const char *notify_path,
                                    int output_fd, pid_t parent)
{
    signal(SIGTERM, SIG_DFL);
    if (setsid() >= 0 && prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent &&
        dup2(output_fd, STDOUT_FILENO) >= 0 && dup2(output_fd, STDERR_FILENO) >= 0 &&
        setenv("NOTIFY_SOCKET", notify_path, 1) == 0 && unsetenv("WATCHDOG_USEC") == 0)
        execv("/proc/self/exe", (char *const *)arguments);
    dprintf(output_fd, "cannot run mwpool serve: %s\n", strerror(errno));
    _exit(1);
}

static void watch(struct private_pool *pool)
{
    ev_io_init(&pool->output, on_output, pool->output_fd, EV_READ);
    ev_io_start(pool->loop, &pool->output);
    ev_io_init(&pool->notify, on_notify, pool->notify_fd, EV_READ);
    ev_io_start(pool->loop, &pool->notify);
    ev_child_init(&pool->child, on_exit_of_child, pool->pid, 0);
    ev_child_start(pool->loop, &pool->child);
}

static bool spawn(struct private_pool *pool, const char *settings, const char *const *flags)
{
    char *path = xasprintf("%s/pool.yaml", pool->folder.path);
    /* Not the folder itself: a server locks its state folder, and we have locked that one. */
    char *state_dir = xasprintf("%s/pool", pool->folder.path);
    const char *arguments[6 + FLAGS_MAX + 1] = {"mwpool", "serve",       "--config",
                                                path,     "--state-dir", state_dir};
    const pid_t parent = getpid();
    struct sockaddr_un notify;
    int ends[2] = {-1, -1};

    pool->endpoint = xasprintf("unix:%s/control.sock", state_dir);
    for (size_t i = 0; i < FLAGS_MAX && flags[i] != NULL; i++)
        arguments[6 + i] = flags[i];
    if (write_settings(path, settings) && open_notify(pool, &notify) &&
        pipe2(ends, O_CLOEXEC) == 0 && fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0) {
        pool->pid = fork();
        if (pool->pid == 0)
            become_server(arguments, notify.sun_path, ends[1], parent);
    }
    pool->output_fd = ends[0];
    fd_close(&ends[1]);
    free(state_dir);
    free(path);
    if (pool->pid > 0)
        watch(pool);
    return pool->pid > 0;
}

struct private_pool *private_pool_start(struct ev_loop *loop, const char *settings,
                                        const char *const *flags, struct buf *why)
{
    struct private_pool *pool = xcalloc(1, sizeof(*pool));

    *pool = (struct private_pool){.loop = loop, .output_fd = -1, .notify_fd = -1};
    if (!folder_create(&pool->folder) || !spawn(pool, settings, flags))
        buf_printf(why, "cannot start a private pool: %s", strerror(errno));
    else if (!waiting_until(&pool->settled, clock_now_ns() + BOOT_LIMIT_NS) || pool->exited)
        buf_printf(why, "the private pool did not start:%s", buf_text(&pool->boot_errors));
    else
        return pool;
    private_pool_destroy(&pool);
    return NULL;
}

const char *private_pool_endpoint(const struct private_pool *pool)
{
    return pool->endpoint;
}

const char *private_pool_folder(const struct private_pool *pool)
{
    return pool->folder.path;
}

static bool has_exited_soon(struct private_pool *pool)
{
    return waiting_despite_signals(&pool->exited, clock_now_ns() + STOP_LIMIT_NS);
}

/* A server's second signal means at once. The loop alone reaps, so the pid is still ours. */
static void end_server(struct private_pool *pool)
{
    kill(pool->pid, SIGTERM);
    if (waiting_until(&pool->exited, clock_now_ns() + STOP_LIMIT_NS))
        return;
    kill(pool->pid, SIGINT);
    if (has_exited_soon(pool))
        return;
    proc_kill_tree(pool->pid);
    if (!has_exited_soon(pool))
        console_say(LEVEL_WARNING, "the private pool, pid %d, cannot be killed", pool->pid);
}

void private_pool_destroy(struct private_pool **poolp)
{
    struct private_pool *pool = *poolp;

    if (pool == NULL)
        return;
    *poolp = NULL;
    if (pool->pid > 0 && !pool->exited)
        end_server(pool);
    ev_io_stop(pool->loop, &pool->output);
    ev_io_stop(pool->loop, &pool->notify);
    ev_child_stop(pool->loop, &pool->child);
    fd_close(&pool->output_fd);
    fd_close(&pool->notify_fd);
    folder_remove(&pool->folder);
    buf_release(&pool->unfinished_line);
    buf_release(&pool->boot_errors);
    free(pool->endpoint);
    free(pool);
}
