/* diagnosis.h: what two looks at /proc say about a process that holds its loop. Pure. */
#ifndef MW_SUPERVISOR_EVIDENCE_DIAGNOSIS_H
#define MW_SUPERVISOR_EVIDENCE_DIAGNOSIS_H

#include "base/proc.h"

enum diagnosis_kind {
    DIAGNOSIS_NONE, /* it is dead, or /proc says nothing */
    DIAGNOSIS_BLOCKED,
    DIAGNOSIS_SPINNING,
    DIAGNOSIS_STOPPED,
    DIAGNOSIS_OUT_OF_MEMORY,
};

/* A zeroed one says nothing. */
struct diagnosis {
    enum diagnosis_kind kind;

    /* Reasons for the watchdog to hold back, or not to wait for the death. */
    bool starved;         /* it wanted a CPU throughout, and had one under a tenth of the time */
    bool debugged;        /* it has a tracer */
    bool uninterruptible; /* in the kernel, where even SIGKILL may have to wait */

    /* The grounds, for the record. */
    struct proc_sample sample; /* the later one */
    int64_t window_ns;         /* between the samples; 0 if there was only one */
    int64_t ran_ns;            /* on a CPU, within the window */
    uint64_t private_bytes;    /* for DIAGNOSIS_OUT_OF_MEMORY */
};

/* `before` may be NULL. The kernel counts a running process's time at each tick, so samples less
 * than 10 ms apart never show starvation, and a longer window shows it more truly. */
struct diagnosis diagnosis_make(const struct proc_sample *before, const struct proc_sample *after);

struct diagnosis diagnosis_out_of_memory(uint64_t private_bytes);

/* "blocked", "spinning", "stopped", "out_of_memory"; NULL for DIAGNOSIS_NONE. */
const char *diagnosis_name(enum diagnosis_kind kind);

#endif
