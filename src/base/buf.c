/* buf.c: the growing byte buffer. */
#include "base/buf.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FIRST_CAPACITY = 256
};

static void move_to_front(struct buf *buf)
{
    if (buf->consumed == 0)
        return;
    buf->data = memmove(buf->data - buf->consumed, buf->data, buf->size);
    buf->room += buf->consumed;
    buf->consumed = 0;
}

bool buf_grow(struct buf *buf, size_t size)
{
    if (buf->failed || size > SIZE_MAX / 4 - buf->size) {
        buf->failed = true;
        return false;
    }
    /* Moving pays only if it frees as much as it copies; otherwise cost would be quadratic. */
    bool worth_moving = buf->consumed >= buf->size;

    move_to_front(buf);
    if (buf->data != NULL && buf->room >= size && worth_moving)
        return true;

    size_t capacity = MAX(MAX(buf->size + size, 2 * buf->size), (size_t)FIRST_CAPACITY);
    if (capacity <= buf->size + buf->room)
        return true;
    char *data = realloc(buf->data, capacity);
    if (data == NULL) {
        buf->failed = true;
        return false;
    }
    buf->data = data;
    buf->room = capacity - buf->size;
    return true;
}

void buf_vprintf(struct buf *buf, const char *format, va_list args)
{
    va_list again;

    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (length < 0) {
        buf->failed = true;
        return;
    }
    char *end = buf_reserve(buf, (size_t)length + 1);
    if (end != NULL && vsnprintf(end, (size_t)length + 1, format, args) == length)
        buf_commit(buf, (size_t)length);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    buf_vprintf(buf, format, args);
    va_end(args);
}

const char *buf_text(struct buf *buf)
{
    char *end = buf_reserve(buf, 1);

    if (end == NULL)
        return "";
    *end = '\0';
    return buf->data;
}

void buf_consume(struct buf *buf, size_t size)
{
    if (size == 0)
        return;
    buf->data += size;
    buf->size -= size;
    buf->consumed += size;
    if (buf->size == 0)
        move_to_front(buf);
}

void buf_truncate(struct buf *buf, size_t size)
{
    buf->room += buf->size - size;
    buf->size = size;
}

void buf_clear(struct buf *buf)
{
    buf_consume(buf, buf->size);
    buf->failed = false;
}

void buf_release(struct buf *buf)
{
    if (buf->data != NULL)
        free(buf->data - buf->consumed);
    *buf = (struct buf){0};
}
