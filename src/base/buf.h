/* buf.h: a byte buffer that grows at the back and is consumed from the front. A zeroed one is
 * empty. A failed allocation sets `failed` and later appends do nothing, so a caller builds a
 * whole message and checks once. The owner bounds its size. */
#ifndef MW_BASE_BUF_H
#define MW_BASE_BUF_H

#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#include "base/util.h"

/* Bytes that belong to somebody else, with no NUL promised after them. */
struct span {
    const char *data;
    size_t size;
};

struct buf {
    char *data; /* the first byte not yet consumed */
    size_t size;
    size_t room;     /* free bytes after the last one */
    size_t consumed; /* bytes of the allocation before `data` */
    bool failed;
};

static inline struct span span_of(const char *text)
{
    return (struct span){text, strlen(text)};
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool span_is(struct span span, const char *text)
{
    return span_equal(span, span_of(text));
}

/* All but the first `size` bytes, which it must have. */
static inline struct span span_after(struct span span, size_t size)
{
    return (struct span){span.data + size, span.size - size};
}

/* The offset of the first `byte` at or after `from`; the span's size if there is none. */
static inline size_t span_find(struct span span, size_t from, char byte)
{
    const char *found = from < span.size ? memchr(span.data + from, byte, span.size - from) : NULL;

    return found != NULL ? (size_t)(found - span.data) : span.size;
}

static inline struct span buf_span(const struct buf *buf)
{
    return (struct span){buf->data, buf->size};
}

/* Makes `room` at least `size`. */
bool buf_grow(struct buf *buf, size_t size);

/* Where to write up to `size` bytes, which buf_commit then adds; NULL if memory ran out. */
static inline char *buf_reserve(struct buf *buf, size_t size)
{
    return (buf->room > size && !buf->failed) || buf_grow(buf, size) ? buf->data + buf->size : NULL;
}

static inline void buf_commit(struct buf *buf, size_t size)
{
    buf->size += size;
    buf->room -= size;
}

static inline void buf_append(struct buf *buf, const void *data, size_t size)
{
    char *end = size > 0 ? buf_reserve(buf, size) : NULL;

    if (end != NULL) {
        memcpy(end, data, size);
        buf_commit(buf, size);
    }
}

void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);
void buf_vprintf(struct buf *buf, const char *format, va_list args) PRINTF_LIKE(2, 0);

/* The contents as a C string, valid until the next change; "" if memory ran out. */
const char *buf_text(struct buf *buf);

void buf_consume(struct buf *buf, size_t size);
void buf_truncate(struct buf *buf, size_t size);

/* A buffer as a queue of entries, each a span with its size before it. */
static inline size_t buf_entry_size(struct span entry)
{
    return sizeof(entry.size) + entry.size;
}

/* False, and nothing is added, if memory ran out. */
static inline bool buf_push(struct buf *buf, struct span entry)
{
    if (buf_reserve(buf, buf_entry_size(entry)) == NULL)
        return false;
    buf_append(buf, &entry.size, sizeof(entry.size));
    buf_append(buf, entry.data, entry.size);
    return true;
}

/* The oldest entry, which there must be. Consume its buf_entry_size to drop it. */
static inline struct span buf_first(const struct buf *buf)
{
    size_t size;

    memcpy(&size, buf->data, sizeof(size));
    return (struct span){buf->data + sizeof(size), size};
}

/* Empties the buffer and forgets a failure, but keeps its memory. */
void buf_clear(struct buf *buf);
void buf_release(struct buf *buf);

#endif
