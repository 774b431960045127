/* util.c: allocate and encode, or abort. Runs in a service's worker. */
#include "services/common/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void *must(void *allocated)
{
    if (allocated == NULL)
        abort();
    return allocated;
}

void *zeroed(size_t size)
{
    return must(calloc(1, size > 0 ? size : 1));
}

char *copy_bytes(const void *data, size_t size)
{
    char *copy = must(malloc(size + 1));

    if (size > 0)
        memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}

char *formatted(const char *format, ...)
{
    char *text = NULL;
    va_list args;

    va_start(args, format);
    int size = vasprintf(&text, format, args);
    va_end(args);
    return must(size >= 0 ? text : NULL);
}

bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

void encode(msgpack_sbuffer *out, msgpack_object value)
{
    msgpack_packer packer;

    msgpack_packer_init(&packer, out, msgpack_sbuffer_write);
    if (msgpack_pack_object(&packer, value) != 0)
        abort();
}
