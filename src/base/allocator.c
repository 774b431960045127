/* allocator.c: control the process's allocator. */
#include "base/allocator.h"

#include <dlfcn.h>
#include <malloc.h>

typedef int mallctl_function(const char *name, void *old, size_t *old_size, void *new,
                             size_t new_size);

/* jemalloc's control function. A language host may run without it. */
static mallctl_function *find_mallctl(void)
{
    static mallctl_function *function;
    static bool looked;

    if (!looked)
        function = (mallctl_function *)dlsym(RTLD_DEFAULT, "mallctl");
    looked = true;
    return function;
}

void allocator_purge(void)
{
    mallctl_function *mallctl = find_mallctl();

    if (mallctl == NULL) {
        (void)malloc_trim(0);
        return;
    }
    /* A failure only leaves the memory where it is. 4096 stands for every arena. */
    (void)mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
    (void)mallctl("arena.4096.purge", NULL, NULL, NULL, 0);
}

static uint64_t read_figure(const char *name)
{
    size_t value, size = sizeof(value);

    return find_mallctl()(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

bool allocator_measure(struct allocator_figures *figures)
{
    uint64_t epoch = 1;

    if (find_mallctl() == NULL || find_mallctl()("epoch", NULL, NULL, &epoch, sizeof(epoch)) != 0)
        return false;
    figures->allocated_bytes = read_figure("stats.allocated");
    figures->resident_bytes = read_figure("stats.resident");
    return true;
}
