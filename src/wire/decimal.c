/* decimal.c: find a double's digits by exact arithmetic on integers. */
#include "wire/decimal.h"

#include <float.h>
#include <stdint.h>
#include <string.h>

#ifdef __SIZEOF_INT128__

#define FIFTEEN_DIGITS UINT64_C(100000000000000) /* the least number that has them */

enum {
    FRACTION_BITS = DBL_MANT_DIG - 1,
    EXPONENT_BIAS = DBL_MAX_EXP - 1,
};

/* digits / 10^places */
struct decimal {
    uint64_t digits;
    int places;
};

/* The size is mantissa / 2^shift. From 1e-4 to 1e15, mantissa * 10^places fits in 120 bits. */
static struct decimal shortest(double size)
{
    uint64_t bits;

    memcpy(&bits, &size, sizeof(bits));
    const int shift = EXPONENT_BIAS + FRACTION_BITS - (int)(bits >> FRACTION_BITS);
    const __uint128_t one = (__uint128_t)1 << shift;
    __uint128_t scaled = bits % (UINT64_C(1) << FRACTION_BITS) + (UINT64_C(1) << FRACTION_BITS);
    __uint128_t gap = 1; /* to the next double, on the same scale */

    for (int places = 0;; places++, scaled *= 10, gap *= 10) {
        const uint64_t digits = (uint64_t)(scaled >> shift);

        if (digits < FIFTEEN_DIGITS)
            continue;
        const __uint128_t rest = scaled & (one - 1);
        const bool up = 2 * rest > one || (2 * rest == one && digits % 2 == 1);
        if (2 * (up ? one - rest : rest) < gap) /* as it is with seventeen digits, at the latest */
            return (struct decimal){digits + up, places};
    }
}

static void write_decimal(struct buf *out, bool negative, struct decimal number)
{
    char text[32];
    size_t start = sizeof(text);

    for (; number.places > 0 && number.digits % 10 == 0; number.places--)
        number.digits /= 10;
    if (number.places == 0)
        number = (struct decimal){number.digits * 10, 1};
    for (; number.digits > 0 || number.places >= 0; number.digits /= 10) {
        text[--start] = (char)('0' + number.digits % 10);
        if (--number.places == 0)
            text[--start] = '.';
    }
    if (negative)
        text[--start] = '-';
    buf_append(out, text + start, sizeof(text) - start);
}

bool decimal_write(struct buf *out, double value)
{
    const double size = value < 0 ? -value : value;

    if (!(size >= 1e-4 && size < 1e15))
        return false;
    write_decimal(out, value < 0, shortest(size));
    return true;
}

#else

bool decimal_write(UNUSED struct buf *out, UNUSED double value)
{
    return false;
}

#endif
