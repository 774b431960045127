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

struct span member_value(struct span map, const char *key)
{
    struct span value;

    return read_member(map, key, &value) ? value : span_of("");
}

struct span member_text(struct span map, const char *key)
{
    struct span value = member_value(map, key);
    struct span text;

    return read_str(&value, &text) ? text : span_of("");
}

uint64_t member_uint(struct span map, const char *key)
{
    struct span value = member_value(map, key);
    uint64_t number = 0;

    return read_uint(&value, &number) ? number : 0;
}

double member_number(struct span map, const char *key)
{
    struct span value = member_value(map, key);
    double number = 0;

    return read_number(&value, &number) ? number : 0;
}

bool member_is_true(struct span map, const char *key)
{
    struct span value = member_value(map, key);
    bool flag = false;

    return read_bool(&value, &flag) && flag;
}

struct span items_of(struct span array)
{
    uint32_t count = 0;

    return read_array(&array, &count) ? array : span_of("");
}

struct span item_named(struct span array, struct span name)
{
    struct span item;

    for (struct span rest = items_of(array); read_value(&rest, &item);) {
        if (span_equal(member_text(item, "name"), name))
            return item;
    }
    return span_of("");
}
