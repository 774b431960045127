/* base64.h: RFC 4648's standard alphabet, as JSON carries binary. */
#ifndef MW_WIRE_BASE64_H
#define MW_WIRE_BASE64_H

#include "base/buf.h"

void base64_encode(struct buf *out, struct span bytes);

/* Padding is optional and white space is skipped. False if the text is not base64. */
bool base64_decode(struct buf *out, struct span text);

#endif
