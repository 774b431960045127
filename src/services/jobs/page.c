/* page.c: encode an array whose length is known only at its end. */
#include "page.h"

#include <endian.h>
#include <stdlib.h>

#include "services/common/util.h"

/* An array with a 32-bit count, which page_value fills in. */
static const char page_header[] = {(char)0xdd, 0, 0, 0, 0};

void page_add(struct page *page, msgpack_object item)
{
    if (page->count++ == 0 &&
        msgpack_sbuffer_write(&page->bytes, page_header, sizeof(page_header)) != 0)
        abort();
    encode(&page->bytes, item);
}

msgpack_object page_value(struct page *page)
{
    const uint32_t count = htobe32((uint32_t)page->count);

    if (page->count == 0)
        return mw_array(NULL, 0);
    memcpy(page->bytes.data + 1, &count, sizeof(count));
    return mw_encoded(page->bytes.data, page->bytes.size);
}

void page_release(struct page *page)
{
    msgpack_sbuffer_destroy(&page->bytes);
}
