/* trace.h: take stacks with ptrace, which needs nothing of the process but is often denied. */
#ifndef MW_SUPERVISOR_EVIDENCE_TRACE_H
#define MW_SUPERVISOR_EVIDENCE_TRACE_H

#include "supervisor/evidence/capture.h"

/* Gives each thread that has no stack yet either a stack or a `trace_errno`, in bounded time.
 * A thread is paused only while it is read, and a stopped one stays stopped. */
void trace_threads(struct capture *capture, pid_t pid);

#endif
