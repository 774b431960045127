/* capture.h: take a process's stacks, as addresses. Runs in a helper. This is the part that a
 * kill waits for; naming the addresses comes later, and needs nothing from the process. */
#ifndef MW_SUPERVISOR_EVIDENCE_CAPTURE_H
#define MW_SUPERVISOR_EVIDENCE_CAPTURE_H

#include "channel/evidence.h"
#include "supervisor/evidence/incidents.h"
#include "supervisor/evidence/modules.h"

struct captured_thread {
    struct proc_thread facts;
    const char *unsignalled; /* why the signal gave no stack, or NULL */
    int trace_errno;         /* why ptrace gave none, or 0 */
    size_t depth;
    uint64_t frames[EVIDENCE_FRAMES];
};

struct capture {
    const char *failure;             /* why there are no threads, or NULL */
    struct captured_thread *threads; /* in memory that a fork shares */
    size_t thread_count;
    size_t threads_left_out;
    bool carries_on;  /* it is neither dead nor aborted */
    int crash_signal; /* or 0 */
    bool crash_has_address;
    uint64_t crash_address;
    uint64_t culprit_thread; /* as in struct evidence_culprit */
    struct buf notes;        /* as the process wrote them */
    struct modules modules;
};

void capture_take(struct capture *capture, const struct subject *subject);
void capture_release(struct capture *capture);

#endif
