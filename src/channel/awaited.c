/* awaited.c: put what a stop waits for into words. */
#include "channel/awaited.h"

#include "base/clock.h"
#include "base/text.h"

static void count(struct buf *out, uint32_t number, const char *noun)
{
    if (number > 0)
        buf_printf(out, "%u %s%s", number, noun, number == 1 ? "" : "s");
}

void awaited_describe(struct buf *out, const struct awaited *awaited, int64_t now_ns)
{
    const int64_t seconds = MAX((awaited->due_ns - now_ns + SECOND - 1) / SECOND, 1);

    buf_printf(out, "waiting for ");
    count(out, awaited->calls, "call");
    if (awaited->calls > 0 && awaited->jobs > 0)
        buf_printf(out, " and ");
    count(out, awaited->jobs, "job");
    buf_printf(out, ", for at most %s (", text_duration(seconds * SECOND).text);
    text_escape(out, span_of(awaited->method));
    buf_printf(out, ")");
}
