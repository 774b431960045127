/* alloc.c: allocation that ends the process when it fails. */
#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int report_fd = STDERR_FILENO;

void alloc_report_to(int fd)
{
    report_fd = fd;
}

void *xcheck(void *memory)
{
    if (memory == NULL) {
        static const char line[] = "mwpool: out of memory\n";
        UNUSED ssize_t written = write(report_fd, line, sizeof(line) - 1);

        abort();
    }
    return memory;
}

void *xmalloc(size_t size)
{
    return xcheck(malloc(MAX(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
    return xcheck(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
    return xcheck(reallocarray(old, MAX(count, 1), MAX(size, 1)));
}

char *xstrdup(const char *text)
{
    return xcheck(strdup(text));
}

char *xasprintf(const char *format, ...)
{
    va_list args;
    char *text = NULL;

    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return xcheck(length < 0 ? NULL : text);
}

char *xmemdup(const void *data, size_t size)
{
    char *copy = xmalloc(size + 1);

    if (size > 0)
        memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}
