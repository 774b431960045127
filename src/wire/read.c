/* read.c: take typed values off the front of MessagePack bytes. */
#include "wire/read.h"

#include "wire/token.h"

bool read_nil(struct span *rest)
{
    uint64_t ignored = 0;

    return token_take_head(rest, TOKEN_NIL, &ignored);
}

bool read_bool(struct span *rest, bool *value)
{
    uint64_t bit = 0;

    if (!token_take_head(rest, TOKEN_BOOL, &bit))
        return false;
    *value = bit != 0;
    return true;
}

bool read_uint(struct span *rest, uint64_t *value)
{
    return token_take_uint(rest, value);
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
    token_advance(rest, token.head);
    return true;
}

bool read_str(struct span *rest, struct span *value)
{
    return token_take_bytes(rest, TOKEN_STR, value);
}

bool read_bin(struct span *rest, struct span *value)
{
    return token_take_bytes(rest, TOKEN_BIN, value);
}

bool read_array(struct span *rest, uint32_t *count)
{
    return token_take_count(rest, TOKEN_ARRAY, count);
}

bool read_map(struct span *rest, uint32_t *count)
{
    return token_take_count(rest, TOKEN_MAP, count);
}

bool read_value(struct span *rest, struct span *value)
{
    struct span after = *rest;

    for (uint64_t owed = 1; owed > 0; owed--) {
        struct token token = token_peek(after);

        if (token.type == TOKEN_INVALID || token_size(token) > after.size || owed > after.size)
            return false;
        token_advance(&after, token_size(token));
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
