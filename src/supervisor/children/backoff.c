/* backoff.c: count failures and double the pause. Pure. */
#include "supervisor/children/backoff.h"

#include "base/util.h"

#define FREE_FAILURES 2U
#define FIRST_PAUSE_NS (100 * MILLISECOND)
#define FAILURES_MAX 16U

bool backoff_fail(struct backoff *backoff, int64_t created_ns, int64_t now_ns)
{
    if (backoff->failures > 0 && created_ns < backoff->failed_ns)
        return false;
    backoff->failures = MIN(backoff->failures + 1, FAILURES_MAX);
    backoff->failed_ns = now_ns;
    if (backoff_is_looping(backoff)) {
        int64_t pause_ns = FIRST_PAUSE_NS << (backoff->failures - FREE_FAILURES - 1);

        backoff->resume_ns = now_ns + MIN(pause_ns, BACKOFF_MAX_NS);
    }
    return true;
}

void backoff_reset(struct backoff *backoff, int64_t created_ns)
{
    if (created_ns >= backoff->failed_ns)
        *backoff = (struct backoff){0};
}

bool backoff_is_looping(const struct backoff *backoff)
{
    return backoff->failures > FREE_FAILURES;
}
