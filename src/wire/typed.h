/* typed.h: the extension type in which values travel that MessagePack has no type for, such as
 * UUIDs and arrays. Its first byte is the kind; docs/values.md says what follows. */
#ifndef MW_WIRE_TYPED_H
#define MW_WIRE_TYPED_H

#include "base/buf.h"
#include "wire/token.h"

/* As a byte it is 0xc1, which starts no MessagePack value and is no part of any UTF-8 text. So
 * most messages are shown to hold no typed value by a search for that byte. */
#define TYPED_EXTENSION (-63)

enum typed_kind {
    TYPED_INTEGER = 1,
    TYPED_DECIMAL,
    TYPED_UUID,
    TYPED_DATE,
    TYPED_TIME,
    TYPED_DATETIME,
    TYPED_DURATION,
    TYPED_SET,
    TYPED_FROZEN_SET,
    TYPED_ARRAY,
};

/* `token` is the head of `value`. */
static ALWAYS_INLINE bool typed_is_token(struct token token, struct span value)
{
    return token.type == TOKEN_EXT && (int8_t)value.data[token.head - 1] == TYPED_EXTENSION;
}

/* Whether there is a typed value anywhere in some scanned values. */
bool typed_is_in(struct span values);

#endif
