/* meta.h: the headers that go in a call's `meta`. */
#ifndef MW_SERVICES_GATEWAY_META_H
#define MW_SERVICES_GATEWAY_META_H

#include "services/gateway/head.h"

enum {
    META_VALUE_MAX = 1024,
};

/* Whether it is printable ASCII, and short enough. */
bool meta_is_value(const char *text);

/* Appends a map of those that are, with `more` in its count for the caller to append; or nothing,
 * if that map would be empty. */
void meta_pack(struct buf *meta, const struct head *head, size_t more);

#endif
