/* token.h: decode the head of one MessagePack value. The one place that knows the format's
 * first bytes; inline, because the router runs it for every value that passes through. */
#ifndef MW_WIRE_TOKEN_H
#define MW_WIRE_TOKEN_H

#include <endian.h>
#include <stdint.h>

#include "base/buf.h"

enum token_type {
    TOKEN_INVALID, /* 0xc1 */
    TOKEN_SHORT,   /* the head itself is not all there */
    TOKEN_NIL,
    TOKEN_BOOL,
    TOKEN_UINT,
    TOKEN_INT, /* a signed encoding, whatever the sign */
    TOKEN_FLOAT,
    TOKEN_DOUBLE,
    TOKEN_STR,
    TOKEN_BIN,
    TOKEN_EXT, /* its type is the last byte of the head */
    TOKEN_ARRAY,
    TOKEN_MAP,
};

struct token {
    enum token_type type;
    unsigned head;  /* its size in bytes */
    uint64_t value; /* the number's bits, the bytes that follow, or the count of items or pairs */
};

/* A head whose first byte is followed by a number of `width` bytes. */
static ALWAYS_INLINE struct token token_wide(struct span input, enum token_type type,
                                             unsigned width)
{
    unsigned head = 1 + width + (type == TOKEN_EXT);
    uint64_t bits = 0;

    if (input.size < head)
        return (struct token){TOKEN_SHORT, head, 0};
    memcpy(&bits, input.data + 1, width);

    unsigned unused = 64 - 8 * width;
    bits = be64toh(bits);
    return (struct token){type, head,
                          type == TOKEN_INT ? (uint64_t)((int64_t)bits >> unused) : bits >> unused};
}

static ALWAYS_INLINE struct token token_fixed_ext(struct span input, unsigned size)
{
    return input.size < 2 ? (struct token){TOKEN_SHORT, 2, 0} : (struct token){TOKEN_EXT, 2, size};
}

static ALWAYS_INLINE struct token token_peek(struct span input)
{
    if (input.size == 0)
        return (struct token){TOKEN_SHORT, 1, 0};

    unsigned first = (unsigned char)input.data[0];
    if (first < 0x80)
        return (struct token){TOKEN_UINT, 1, first};
    if (first < 0x90)
        return (struct token){TOKEN_MAP, 1, first & 0x0f};
    if (first < 0xa0)
        return (struct token){TOKEN_ARRAY, 1, first & 0x0f};
    if (first < 0xc0)
        return (struct token){TOKEN_STR, 1, first & 0x1f};
    if (first >= 0xe0)
        return (struct token){TOKEN_INT, 1, (uint64_t)first - 0x100};

    /* clang-format off */
    switch (first) {
    case 0xc0: return (struct token){TOKEN_NIL, 1, 0};
    case 0xc2: return (struct token){TOKEN_BOOL, 1, 0};
    case 0xc3: return (struct token){TOKEN_BOOL, 1, 1};
    case 0xc4: return token_wide(input, TOKEN_BIN, 1);
    case 0xc5: return token_wide(input, TOKEN_BIN, 2);
    case 0xc6: return token_wide(input, TOKEN_BIN, 4);
    case 0xc7: return token_wide(input, TOKEN_EXT, 1);
    case 0xc8: return token_wide(input, TOKEN_EXT, 2);
    case 0xc9: return token_wide(input, TOKEN_EXT, 4);
    case 0xca: return token_wide(input, TOKEN_FLOAT, 4);
    case 0xcb: return token_wide(input, TOKEN_DOUBLE, 8);
    case 0xcc: return token_wide(input, TOKEN_UINT, 1);
    case 0xcd: return token_wide(input, TOKEN_UINT, 2);
    case 0xce: return token_wide(input, TOKEN_UINT, 4);
    case 0xcf: return token_wide(input, TOKEN_UINT, 8);
    case 0xd0: return token_wide(input, TOKEN_INT, 1);
    case 0xd1: return token_wide(input, TOKEN_INT, 2);
    case 0xd2: return token_wide(input, TOKEN_INT, 4);
    case 0xd3: return token_wide(input, TOKEN_INT, 8);
    case 0xd4: return token_fixed_ext(input, 1);
    case 0xd5: return token_fixed_ext(input, 2);
    case 0xd6: return token_fixed_ext(input, 4);
    case 0xd7: return token_fixed_ext(input, 8);
    case 0xd8: return token_fixed_ext(input, 16);
    case 0xd9: return token_wide(input, TOKEN_STR, 1);
    case 0xda: return token_wide(input, TOKEN_STR, 2);
    case 0xdb: return token_wide(input, TOKEN_STR, 4);
    case 0xdc: return token_wide(input, TOKEN_ARRAY, 2);
    case 0xdd: return token_wide(input, TOKEN_ARRAY, 4);
    case 0xde: return token_wide(input, TOKEN_MAP, 2);
    case 0xdf: return token_wide(input, TOKEN_MAP, 4);
    default:   return (struct token){TOKEN_INVALID, 1, 0};
    }
    /* clang-format on */
}

/* The head and, for a string, binary or extension, its bytes. */
static ALWAYS_INLINE uint64_t token_size(struct token token)
{
    bool has_bytes = token.type == TOKEN_STR || token.type == TOKEN_BIN || token.type == TOKEN_EXT;

    return token.head + (has_bytes ? token.value : 0);
}

/* The values that follow a container's head. */
static ALWAYS_INLINE uint64_t token_children(struct token token)
{
    if (token.type == TOKEN_MAP)
        return 2 * token.value;
    return token.type == TOKEN_ARRAY ? token.value : 0;
}

/* What read.h is made of, for the envelope to use inline. */

static ALWAYS_INLINE void token_advance(struct span *rest, size_t size)
{
    rest->data += size;
    rest->size -= size;
}

static ALWAYS_INLINE bool token_take_head(struct span *rest, enum token_type type, uint64_t *value)
{
    struct token token = token_peek(*rest);

    if (token.type != type)
        return false;
    *value = token.value;
    token_advance(rest, token.head);
    return true;
}

static ALWAYS_INLINE bool token_take_bytes(struct span *rest, enum token_type type,
                                           struct span *value)
{
    struct token token = token_peek(*rest);

    if (token.type != type || token.value > rest->size - token.head)
        return false;

    struct span bytes = {rest->data + token.head, token.value};
    token_advance(rest, token.head + token.value);
    *value = bytes;
    return true;
}

static ALWAYS_INLINE bool token_take_count(struct span *rest, enum token_type type, uint32_t *count)
{
    uint64_t value = 0;

    if (!token_take_head(rest, type, &value))
        return false;
    *count = (uint32_t)value;
    return true;
}

static ALWAYS_INLINE bool token_take_uint(struct span *rest, uint64_t *value)
{
    struct token token = token_peek(*rest);

    if (token.type != TOKEN_UINT && (token.type != TOKEN_INT || (int64_t)token.value < 0))
        return false;
    *value = token.value;
    token_advance(rest, token.head);
    return true;
}

#endif
