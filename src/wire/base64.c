/* base64.c: encode and decode base64. */
#include "wire/base64.h"

#include <stdint.h>

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(struct buf *out, struct span bytes)
{
    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t count = MIN(bytes.size - at, 3);
        char group[] = {'=', '=', '=', '='};
        uint32_t bits = 0;

        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)(unsigned char)bytes.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i <= count; i++)
            group[i] = alphabet[bits >> (18 - 6 * i) & 0x3f];
        buf_append(out, group, sizeof(group));
    }
}

bool base64_decode(struct buf *out, struct span text)
{
    uint32_t bits = 0;
    unsigned bit_count = 0;
    unsigned padding = 0;
    unsigned char places[256] = {0}; /* in the alphabet, from 1 */
    char *to = buf_reserve(out, text.size);
    size_t size = 0;

    if (to == NULL)
        return true; /* the buffer has the failure */
    for (unsigned char i = 0; i < 64; i++)
        places[(unsigned char)alphabet[i]] = (unsigned char)(i + 1);
    for (size_t at = 0; at < text.size; at++) {
        char letter = text.data[at];
        const unsigned place = places[(unsigned char)letter];

        if (letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n')
            continue;
        if (letter == '=' && ++padding <= 2)
            continue;
        if (place == 0 || padding > 0)
            return false;
        bits = bits << 6 | (place - 1);
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            to[size++] = (char)(bits >> bit_count);
        }
    }
    buf_commit(out, size);
    return bit_count < 6 && (padding == 0 || 2 * padding == bit_count);
}
