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

    for (size_t at = 0; at < text.size; at++) {
        char letter = text.data[at];
        const char *digit = memchr(alphabet, letter, sizeof(alphabet) - 1);

        if (letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n')
            continue;
        if (letter == '=' && ++padding <= 2)
            continue;
        if (digit == NULL || padding > 0)
            return false;
        bits = bits << 6 | (uint32_t)(digit - alphabet);
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            buf_append(out, &(unsigned char){(unsigned char)(bits >> bit_count)}, 1);
        }
    }
    return bit_count < 6 && (padding == 0 || 2 * padding == bit_count);
}
