/* backoff.c: count strikes and double the pause. Pure. */
#include "supervisor/children/backoff.h"

#include "base/util.h"

#define FREE_STRIKES 2U
#define FIRST_PAUSE_NS (100 * MILLISECOND)
#define STRIKES_MAX 16U

bool backoff_strike(struct backoff *backoff, int64_t born_ns, int64_t now_ns)
{
    if (backoff->strikes > 0 && born_ns < backoff->struck_ns)
        return false;
    backoff->strikes = MIN(backoff->strikes + 1, STRIKES_MAX);
    backoff->struck_ns = now_ns;
    if (backoff_is_looping(backoff)) {
        int64_t pause_ns = FIRST_PAUSE_NS << (backoff->strikes - FREE_STRIKES - 1);

        backoff->resume_ns = now_ns + MIN(pause_ns, BACKOFF_MAX_NS);
    }
    return true;
}

void backoff_forgive(struct backoff *backoff, int64_t born_ns)
{
    if (born_ns >= backoff->struck_ns)
        *backoff = (struct backoff){0};
}

bool backoff_is_looping(const struct backoff *backoff)
{
    return backoff->strikes > FREE_STRIKES;
}
