/* diagnosis.c: compare two samples of a process. */
#include "supervisor/evidence/diagnosis.h"

#include "base/clock.h"

#define STARVATION_WINDOW_MIN_NS (10 * MILLISECOND)

enum {
    STARVED_BELOW_ONE_IN = 10,
};

static enum diagnosis_kind kind_of(const struct diagnosis *seen, bool runnable_throughout)
{
    switch (seen->sample.stat.state) {
    case 'T':
    case 't':
        return DIAGNOSIS_STOPPED;
    case 'R':
    case 'S':
    case 'D':
    case 'I':
        /* A busy loop may be caught in a short wait, and a loop of sleeps just as it wakes. */
        return runnable_throughout || seen->ran_ns > seen->window_ns / 2 ? DIAGNOSIS_SPINNING
                                                                         : DIAGNOSIS_BLOCKED;
    default:
        return DIAGNOSIS_NONE;
    }
}

struct diagnosis diagnosis_make(const struct proc_sample *before, const struct proc_sample *after)
{
    struct diagnosis diagnosis = {
        .sample = *after,
        .debugged = after->tracer != 0,
        .uninterruptible = after->stat.state == 'D',
    };
    bool runnable = after->stat.state == 'R';

    if (before != NULL && before->taken_ns < after->taken_ns) {
        bool exact = before->run_ns != PROC_UNKNOWN && after->run_ns != PROC_UNKNOWN;
        int64_t ran_ns =
            exact ? after->run_ns - before->run_ns : after->stat.cpu_ns - before->stat.cpu_ns;

        runnable = runnable && before->stat.state == 'R';
        diagnosis.window_ns = after->taken_ns - before->taken_ns;
        diagnosis.ran_ns = CLAMP(ran_ns, 0, diagnosis.window_ns);
        /* Not from the kernel's count of waiting time, which stands still for as long as the
         * process is kept waiting. */
        diagnosis.starved = runnable && diagnosis.window_ns >= STARVATION_WINDOW_MIN_NS &&
                            diagnosis.ran_ns < diagnosis.window_ns / STARVED_BELOW_ONE_IN;
    }
    diagnosis.kind = kind_of(&diagnosis, runnable);
    return diagnosis;
}

struct diagnosis diagnosis_out_of_memory(uint64_t private_bytes)
{
    return (struct diagnosis){.kind = DIAGNOSIS_OUT_OF_MEMORY, .private_bytes = private_bytes};
}

const char *diagnosis_name(enum diagnosis_kind kind)
{
    static const char *const names[] = {
        [DIAGNOSIS_BLOCKED] = "blocked",
        [DIAGNOSIS_SPINNING] = "spinning",
        [DIAGNOSIS_STOPPED] = "stopped",
        [DIAGNOSIS_OUT_OF_MEMORY] = "out_of_memory",
    };

    return names[kind];
}
