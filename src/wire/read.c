/* read.c: take typed values off the front of MessagePack bytes. */
#include "wire/read.h"

#include "wire/token.h"

static ALWAYS_INLINE void advance(struct span *rest, size_t size)
{
    rest->data += size;
    rest->size -= size;
}

static ALWAYS_INLINE bool take_head(struct span *rest, enum token_type type, uint64_t *value)
{
    struct token token = token_peek(*rest);

    if (token.type != type)
        return false;
    *value = token.value;
    advance(rest, token.head);
    return true;
}

static ALWAYS_INLINE bool take_bytes(struct span *rest, enum token_type type, struct span *value)
{
    struct token token = token_peek(*rest);

    if (token.type != type || token.value > rest->size - token.head)
        return false;

    struct span bytes = {rest->data + token.head, token.value};
    advance(rest, token.head + token.value);
    *value = bytes;
    return true;
}

static ALWAYS_INLINE bool take_count(struct span *rest, enum token_type type, uint32_t *count)
{
    uint64_t value = 0;

    if (!take_head(rest, type, &value))
        return false;
    *count = (uint32_t)value;
    return true;
}

bool read_nil(struct span *rest)
{
    uint64_t ignored = 0;

    return take_head(rest, TOKEN_NIL, &ignored);
}

bool read_bool(struct span *rest, bool *value)
{
    uint64_t bit = 0;

    if (!take_head(rest, TOKEN_BOOL, &bit))
        return false;
    *value = bit != 0;
    return true;
}

bool read_uint(struct span *rest, uint64_t *value)
{
    struct token token = token_peek(*rest);

    if (token.type != TOKEN_UINT && (token.type != TOKEN_INT || (int64_t)token.value < 0))
        return false;
    *value = token.value;
    advance(rest, token.head);
    return true;
}

bool read_number(struct span *rest, double *value)
{
    struct token token = token_peek(*rest);
    uint32_t narrow_bits = (uint32_t)token.value;
    float narrow = 0;

    switch (token.type) {
    case TOKEN_UINT:
        *value = (double)token.value;
        break;
    case TOKEN_INT:
        *value = (double)(int64_t)token.value;
        break;
    case TOKEN_FLOAT:
        memcpy(&narrow, &narrow_bits, sizeof(narrow));
        *value = (double)narrow;
        break;
    case TOKEN_DOUBLE:
        memcpy(value, &token.value, sizeof(*value));
        break;
    default:
        return false;
    }
    advance(rest, token.head);
    return true;
}

bool read_str(struct span *rest, struct span *value)
{
    return take_bytes(rest, TOKEN_STR, value);
}

bool read_bin(struct span *rest, struct span *value)
{
    return take_bytes(rest, TOKEN_BIN, value);
}

bool read_array(struct span *rest, uint32_t *count)
{
    return take_count(rest, TOKEN_ARRAY, count);
}

bool read_map(struct span *rest, uint32_t *count)
{
    return take_count(rest, TOKEN_MAP, count);
}

bool read_value(struct span *rest, struct span *value)
{
    struct span after = *rest;

    for (uint64_t owed = 1; owed > 0; owed--) {
        struct token token = token_peek(after);

        if (token.type == TOKEN_INVALID || token_size(token) > after.size || owed > after.size)
            return false;
        advance(&after, token_size(token));
        owed += token_children(token);
    }

    struct span whole = {rest->data, rest->size - after.size};
    *rest = after;
    *value = whole;
    return true;
}

bool read_member(struct span map, const char *key, struct span *value)
{
    uint32_t count = 0;

    if (!read_map(&map, &count))
        return false;
    for (; count > 0; count--) {
        struct span name;
        struct span skipped;
        bool named = read_str(&map, &name);

        if (named && span_is(name, key))
            return read_value(&map, value);
        if ((!named && !read_value(&map, &skipped)) || !read_value(&map, &skipped))
            return false;
    }
    return false;
}
