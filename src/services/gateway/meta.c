/* meta.c: pass a request's tracing headers on with its call. Runs in the gateway. */
#include "services/gateway/meta.h"

#include "wire/pack.h"

bool meta_is_value(const char *text)
{
    size_t size = 0;

    while (text[size] >= ' ' && text[size] <= '~')
        size++;
    return text[size] == '\0' && size <= META_VALUE_MAX;
}

static bool is_passed(const char *value)
{
    return value != NULL && meta_is_value(value);
}

void meta_pack(struct buf *meta, const struct head *head, size_t more)
{
    size_t count = more;

    for (int i = HEADER_REQUEST_ID; i < HEADER_COUNT; i++)
        count += is_passed(head->headers[i]);
    if (count > 0)
        pack_map(meta, count);
    for (int i = HEADER_REQUEST_ID; i < HEADER_COUNT; i++)
        if (is_passed(head->headers[i]))
            pack_key_text(meta, header_names[i].data, head->headers[i]);
}
