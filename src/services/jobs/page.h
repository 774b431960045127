/* page.h: an array that is encoded item by item, from rows that do not last. */
#ifndef MW_SERVICES_JOBS_PAGE_H
#define MW_SERVICES_JOBS_PAGE_H

#include <mwpool/worker.h>

struct page {
    msgpack_sbuffer bytes;
    int64_t count;
};

void page_add(struct page *page, msgpack_object item);
msgpack_object page_value(struct page *page);
void page_release(struct page *page);

#endif
