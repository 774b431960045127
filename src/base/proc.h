/* proc.h: what /proc says about other processes. Kernels and sandboxes differ in what they show,
 * so each fact may be missing. Nothing here waits for the process that it looks at, except
 * proc_private_bytes and proc_written_bytes, which need the lock on its memory map. */
#ifndef MW_BASE_PROC_H
#define MW_BASE_PROC_H

#include <stdint.h>
#include <sys/types.h>

#include "base/buf.h"

#define PROC_UNKNOWN INT64_C(-1)

/* From one read of a stat file. */
struct proc_stat {
    pid_t pid;
    pid_t parent;
    pid_t session;
    char state;           /* R, S, D, T, t, Z and so on */
    char name[16];        /* of the user's choosing: escape it */
    uint64_t start_ticks; /* with the pid, names one process for ever */
    int64_t cpu_ns;       /* to the clock tick; of all threads, if this is a process */
    int64_t threads;
};

/* A process's main thread at one moment. */
struct proc_sample {
    int64_t taken_ns;
    struct proc_stat stat;
    int64_t run_ns;  /* on a CPU, or PROC_UNKNOWN */
    pid_t tracer;    /* 0 if none */
    int64_t syscall; /* the one that it waits in, or PROC_UNKNOWN */
    char wchan[48];  /* the kernel function that it waits in, or "" */
};

struct proc_thread {
    struct proc_stat stat;    /* `pid` is the thread's id */
    uint64_t blocked_signals; /* bit N - 1 is signal N */
    uint64_t caught_signals;
};

/* The number after the first `label` in such a file, or 0. */
uint64_t proc_labelled(const char *text, const char *label, int base);

/* The unit of `start_ticks`. */
int64_t proc_tick_ns(void);

/* Each is false if there is no such process. */
bool proc_stat(pid_t pid, struct proc_stat *stat);
bool proc_sample(pid_t pid, struct proc_sample *sample);

/* Cheap, and never less than the private memory: look at this first. Or PROC_UNKNOWN. */
int64_t proc_resident_bytes(pid_t pid);

/* As cheap: the resident memory that no file backs, shared with a parent or not. Or PROC_UNKNOWN.
 */
int64_t proc_anonymous_bytes(pid_t pid);

/* Resident memory that it has written and that no other process shares, or PROC_UNKNOWN. A
 * library's pages are left out, since they turn private whenever its other users have gone. Walks
 * the page tables. */
int64_t proc_private_bytes(pid_t pid);

/* The same, but for pages that it has only read through a private mapping: those of a memfd count
 * as dirty, whoever wrote them. Dearer still. */
int64_t proc_written_bytes(pid_t pid);

/* How many descriptors it has open, or PROC_UNKNOWN. */
int64_t proc_descriptors(pid_t pid);

/* Fills in up to `capacity` threads, the main one first. Returns how many there are in all. */
size_t proc_threads(pid_t pid, struct proc_thread *threads, size_t capacity);

/* Appends at most `limit` bytes of /proc/PID/NAME. False with errno. */
bool proc_read(pid_t pid, const char *name, struct buf *out, size_t limit);

/* Whether it shows "mwpool: ROLE" as the start of its title. */
bool proc_has_role(pid_t pid, const char *role);

/* The number in a variable of the environment that it was exec'ed with, or PROC_UNKNOWN. */
int64_t proc_variable(pid_t pid, const char *name);

/* Every process that we can see, by rising pid. Not all kernels list a process's children, so
 * this is the way to find them. It costs one read for each process on the machine. */
struct proc_table {
    struct proc_stat *rows;
    size_t count;
};

/* False with errno, and the table is then empty. */
bool proc_table_read(struct proc_table *table);
void proc_table_release(struct proc_table *table);
const struct proc_stat *proc_table_find(const struct proc_table *table, pid_t pid); /* or NULL */

/* Only our own children, dead ones too. One system call if there are none. */
struct proc_table proc_children(void);

enum {
    PROC_FAMILY_MAX = 1024
};

struct proc_family {
    size_t count;
    pid_t pids[PROC_FAMILY_MAX];
};

/* As many of its descendants as fit. Where the kernel lists children, this reads no table. */
void proc_descendants(pid_t pid, struct proc_family *family);

/* The sum over them of one of the measures of memory above. */
typedef int64_t proc_measure(pid_t pid);
int64_t proc_sum_descendants(pid_t pid, proc_measure *measure);

/* Sends SIGKILL to `root`, to its descendants and to the rest of any session that it leads. They
 * are stopped first, so that none escapes by forking or by losing its parent. The caller must not
 * have reaped `root`. Waits for nothing. Returns the number signalled besides `root`. */
size_t proc_kill_tree(pid_t root);

/* The same for many, at the cost of one: each round reads the table once. Overwrites `roots`. */
size_t proc_kill_trees(pid_t *roots, size_t root_count);

/* Stops the same processes, calls `meanwhile` if it is given, and sends them this signal. */
size_t proc_hold_trees(pid_t *roots, size_t root_count, void (*meanwhile)(void), int number);

#endif
