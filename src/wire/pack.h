/* pack.h: append MessagePack values to a buffer, through msgpack-c's packer. */
#ifndef MW_WIRE_PACK_H
#define MW_WIRE_PACK_H

#include <msgpack.h>

#include "base/buf.h"

/* A packer that appends to `out`. */
msgpack_packer pack_into(struct buf *out);

void pack_nil(struct buf *out);
void pack_bool(struct buf *out, bool value);
void pack_uint(struct buf *out, uint64_t value);
void pack_int(struct buf *out, int64_t value);
void pack_double(struct buf *out, double value);
void pack_str(struct buf *out, struct span value);
void pack_bin(struct buf *out, struct span value);
void pack_array(struct buf *out, size_t count);
void pack_map(struct buf *out, size_t count);

/* A C string, repaired if it is not UTF-8, so that no client fails to decode it. NULL is nil. */
void pack_text(struct buf *out, const char *text);
void pack_repaired(struct buf *out, struct span text);

/* A key and its value, inside a map. */
void pack_key_text(struct buf *out, const char *key, const char *text);
void pack_key_uint(struct buf *out, const char *key, uint64_t value);
void pack_key_double(struct buf *out, const char *key, double value);
void pack_key_bool(struct buf *out, const char *key, bool value);
void pack_key_encoded(struct buf *out, const char *key, struct span value); /* nil if it is empty */

/* Appends an encoded map less one member, with `more` in its count for the caller to append. */
void pack_map_without(struct buf *out, struct span map, const char *key, size_t more);

#endif
