/* alloc.h: allocation that cannot fail, for our own programs. A process that is out of memory
 * ends, and whoever watches it takes over. Code in libmwpool must not use these. */
#ifndef MW_BASE_ALLOC_H
#define MW_BASE_ALLOC_H

#include "base/util.h"

/* Where it says so as it ends, in place of standard error. */
void alloc_report_to(int fd);

/* Passes on what a library has allocated. */
__attribute__((returns_nonnull)) void *xcheck(void *memory);

__attribute__((returns_nonnull)) void *xmalloc(size_t size);
__attribute__((returns_nonnull)) void *xcalloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *xreallocarray(void *old, size_t count, size_t size);
__attribute__((returns_nonnull)) char *xstrdup(const char *text);
__attribute__((returns_nonnull)) char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2);

/* A copy of any bytes, with a NUL after them. */
__attribute__((returns_nonnull)) char *xmemdup(const void *data, size_t size);

#endif
