/* host.h: how a language's runtime becomes a template and its workers. The host is a program that
 * the supervisor starts as a template, with the worker runtime linked in. It declares methods and
 * resources, and serves them, through worker.h; a failed load or open gives its traceback to
 * mw_boot_error. This header is not installed, and changes with the runtime. */
#ifndef MWPOOL_HOST_H
#define MWPOOL_HOST_H

#include <mwpool/worker.h>
#include <sys/types.h>

/* What loading the code did, as far as that limits which other process may load it. */
struct mw_host_traits {
    bool read_index;    /* it asked for $MWPOOL_WORKER_INDEX */
    bool saves_at_exit; /* or so it seems: it read files, and left a hook of its own */
};

/* Any member may be NULL. All run on the main thread, between `acquire` and `release`. */
struct mw_host {
    /* In the template, once, first. `source_fd` is memory that outlasts the template, for a copy of
     * the code: empty for the first template of a start or a reload, which fills it. Once that code
     * serves, it is sealed. False after mw_boot_error. */
    bool (*prepare)(int source_fd);

    /* Loads the code that mw_setting("python") names, after the C modules: in the template, or
     * without preloading in each worker. With `may_fork`, this process is the template, or becomes
     * it if a shared resource is declared. False after mw_boot_error. */
    bool (*load)(bool may_fork);

    /* After such a load: writes where the code made a descriptor or a thread, if that is known. */
    void (*origin)(bool is_thread, long number, char *place, size_t size);

    /* After a load in a worker or a spare. */
    struct mw_host_traits (*load_traits)(void);

    /* There, at any later time: whether a file that the load read, or looked for, has changed.
     * If so, writes its path. */
    bool (*find_change)(char *path, size_t size);

    /* In place of `finish`, where the load is out of date: exits, and lets the code save nothing.
     */
    void (*discard)(void);

    /* In the template, once: all is loaded, shared resources are open, and forks come next. */
    void (*preloaded)(void);

    /* In place of fork(2), and like it. Called twice for each worker. */
    pid_t (*fork)(void);

    /* In a new worker, before it loads or opens anything; mw_loop works. False after
     * mw_boot_error. */
    bool (*forked)(void);

    /* In place of setenv(3), or with a NULL value of unsetenv(3). False after mw_boot_error. */
    bool (*set_variable)(const char *name, const char *value);

    /* In the template, once, before `load`: `signal_number` asks for the stacks, and text written
     * to `fd`, which never blocks, is shown beside the native ones. A handler of the host's must
     * chain to the one that it replaces. Both numbers stay good in the workers. */
    void (*arm_stacks)(int signal_number, int fd);

    /* From the loop, when the stacks of a live worker are wanted: may call mw_host_note. */
    void (*notes)(void);

    /* In a ready worker: calls mw_host_turn until that is false. */
    void (*serve)(void);

    /* In a worker or a template, once its resources have closed: does what the language does at an
     * exit, within one close_timeout. It may call mw_host_step. */
    void (*finish)(void);

    /* Around every sleep and every blocking wait, those inside worker.h's functions too. */
    void (*release)(void);
    void (*acquire)(void);
};

/* Runs the template. Returns an exit status, in the template and in each worker, once that has
 * closed its resources. `argv` is the process's own, whose memory becomes its title; with NULL
 * the runtime finds that memory for itself. */
int mw_host_main(const struct mw_host *host, int argc, char **argv);

/* One iteration of the loop: sleeps for `timeout_ns` at most (without limit if negative, and not
 * at all if there is work), runs the callbacks that are due, then starts a batch of requests.
 * A signal ends the sleep. False once the worker must close; further turns start nothing.
 * Handlers must not call this. */
bool mw_host_turn(int64_t timeout_ns);

/* Inside `notes`: adds text to show beside the native stacks, such as chains of coroutines. */
void mw_host_note(const char *text, size_t size);

/* Inside `finish`: says what it is doing, for the incident if that hangs. */
void mw_host_step(const char *text);

/* There, or after mw_host_main: asks for all the time that the steps of a close have together. */
void mw_host_take_time(void);

/* Whether mw_return would send this, and the caller could be given it. If not,
 * mw_last_error has a phrase that can follow "it". */
enum mw_code mw_host_check_result(struct mw_request *handle, msgpack_object result);

/* Whether this process was forked by a handler, and so must leave rather than serve. */
bool mw_host_is_stray(void);

#endif
