/* pages.h: map memory files, in huge pages where the kernel has them. */
#ifndef MWPOOL_EXECUTOR_PAGES_H
#define MWPOOL_EXECUTOR_PAGES_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

enum pages_kind {
    PAGES_PRIVATE,
    PAGES_SHARED,
    /* For a file that nobody else will use. It acts as private, but a write copies no page. */
    PAGES_SOLE,
};

struct pages {
    void *memory;
    size_t size;
    void *twin; /* of a sole mapping: a private one, which takes its place at the next fork */
    LIST_ENTRY(pages) link;
};

/* Once, before the others. This and pages_map set errno if they fail. */
bool pages_init(void);
bool pages_map(struct pages *pages, int fd, enum pages_kind kind);
void pages_unmap(struct pages *pages);

/* Advice, for a part of a file that has not been written yet and that is about to be. */
void pages_make_huge(int fd, size_t offset, size_t size);

#endif
