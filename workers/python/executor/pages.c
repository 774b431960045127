/* pages.c: see pages.h. Runs in an executor's owner and in its workers, on any thread. */
#include "pages.h"

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define HUGE_BYTES ((size_t)2 << 20)
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, pages) sole_mappings = LIST_HEAD_INITIALIZER(sole_mappings);

static void unmap(void *memory, size_t size)
{
    int saved = errno;

    if (memory != NULL && size > 0)
        (void)munmap(memory, size); /* it cannot fail, since it never makes a hole in a mapping */
    errno = saved;
}

static void *map(void *address, size_t size, int protection, int flags, int fd, size_t offset)
{
    void *memory = mmap(address, size, protection, flags, fd, (off_t)offset);

    return memory == MAP_FAILED ? NULL : memory;
}

/* A huge page is mapped whole only at a multiple of its size, which mmap does not look for. */
static void *map_aligned(int fd, size_t offset, size_t size, int flags)
{
    if (size < HUGE_BYTES)
        return map(NULL, size, PROT_READ | PROT_WRITE, flags, fd, offset);

    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t span = size + -size % page;
    char *room = map(NULL, span + HUGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == NULL)
        return NULL;

    size_t lead = -(uintptr_t)room % HUGE_BYTES;
    if (map(room + lead, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, offset) == NULL) {
        unmap(room, span + HUGE_BYTES);
        return NULL;
    }
    unmap(room, lead);
    unmap(room + lead + span, HUGE_BYTES - lead);
    return room + lead;
}

/* Each twin shows all that was written to its file. From here on, nobody writes to that file. */
static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    while (!LIST_EMPTY(&sole_mappings)) {
        struct pages *pages = LIST_FIRST(&sole_mappings);

        if (mremap(pages->twin, pages->size, pages->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                   pages->memory) == MAP_FAILED)
            abort(); /* the kernel is out of memory, and may have unmapped the values */
        pages->twin = NULL;
        LIST_REMOVE(pages, link);
    }
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

bool pages_init(void)
{
    static bool is_done; /* an import may be repeated */

    if (!is_done) {
        errno = pthread_atfork(before_fork, after_fork, after_fork);
        is_done = errno == 0;
    }
    return is_done;
}

bool pages_map(struct pages *pages, int fd, enum pages_kind kind)
{
    struct stat file;

    if (fstat(fd, &file) != 0)
        return false;
    *pages = (struct pages){.size = (size_t)file.st_size};
    pages->memory =
        map_aligned(fd, 0, pages->size, kind == PAGES_PRIVATE ? MAP_PRIVATE : MAP_SHARED);
    if (pages->memory == NULL || kind != PAGES_SOLE)
        return pages->memory != NULL;

    pages->twin = map(NULL, pages->size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
    if (pages->twin == NULL) {
        pages_unmap(pages);
        return false;
    }
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&sole_mappings, pages, link);
    pthread_mutex_unlock(&lock);
    return true;
}

void pages_unmap(struct pages *pages)
{
    pthread_mutex_lock(&lock);
    if (pages->twin != NULL)
        LIST_REMOVE(pages, link);
    pthread_mutex_unlock(&lock);
    unmap(pages->twin, pages->size);
    unmap(pages->memory, pages->size);
    *pages = (struct pages){0};
}

/* Making, mapping and freeing small pages costs several times as much as the copy into them.
 * Any failure leaves them small, and the write that follows reports what matters. */
void pages_make_huge(int fd, size_t offset, size_t size)
{
    size -= size % HUGE_BYTES;
    for (size_t end = HUGE_BYTES; end <= size; end += HUGE_BYTES) {
        if (pwrite(fd, "", 1, (off_t)(offset + end - 1)) != 1) /* it collapses no empty range */
            return;
    }

    void *memory = size > 0 ? map_aligned(fd, offset, size, MAP_SHARED) : NULL;
    if (memory != NULL)
        (void)madvise(memory, size, MADV_COLLAPSE);
    unmap(memory, size);
}
