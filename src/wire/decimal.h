/* decimal.h: a double of everyday size in decimal, many times faster than printf and strtod. */
#ifndef MW_WIRE_DECIMAL_H
#define MW_WIRE_DECIMAL_H

#include "base/buf.h"

/* Appends what %g gives with the fewest digits, from fifteen up, that read back as the same number,
 * but always with a fraction. False, with nothing appended, where %g might use an exponent. */
bool decimal_write(struct buf *out, double value);

#endif
