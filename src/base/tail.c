/* tail.c: keep the end of a stream of bytes. */
#include "base/tail.h"

void tail_add(struct tail *tail, struct span more)
{
    size_t fresh = MIN(more.size, sizeof(tail->data));
    size_t kept = MIN(tail->size, sizeof(tail->data) - fresh);

    memmove(tail->data, tail->data + tail->size - kept, kept);
    memcpy(tail->data + kept, more.data + more.size - fresh, fresh);
    tail->size = kept + fresh;
}

struct span tail_text(const struct tail *tail)
{
    const size_t size = *(const volatile size_t *)&tail->size; /* another process may write it */
    struct span text = {tail->data, MIN(size, sizeof(tail->data))};

    for (int i = 0; i < 3 && size == sizeof(tail->data) && (*text.data & 0xc0) == 0x80; i++)
        text = span_after(text, 1);
    return text;
}
