/* read.h: take typed MessagePack values off the front of some bytes, without allocating. Each
 * function checks its bounds. It advances `rest` and returns true, or changes nothing and returns
 * false if the next value is cut short or of another type. */
#ifndef MW_WIRE_READ_H
#define MW_WIRE_READ_H

#include <stdint.h>

#include "base/buf.h"

bool read_nil(struct span *rest);
bool read_bool(struct span *rest, bool *value);
bool read_uint(struct span *rest, uint64_t *value); /* also from a signed encoding */
bool read_number(struct span *rest, double *value); /* any integer or float */
bool read_str(struct span *rest, struct span *value);
bool read_bin(struct span *rest, struct span *value);
bool read_array(struct span *rest, uint32_t *count); /* the header; the items follow */
bool read_map(struct span *rest, uint32_t *count);

/* One whole value of any type, still encoded. */
bool read_value(struct span *rest, struct span *value);

/* Finds the encoded value of a string key in an encoded map. */
bool read_member(struct span map, const char *key, struct span *value);

/* The rest are for readers that can do without: what is missing or of another type is empty, 0 or
 * false. */
struct span member_value(struct span map, const char *key); /* still encoded */
struct span member_text(struct span map, const char *key);
uint64_t member_uint(struct span map, const char *key);
double member_number(struct span map, const char *key);
bool member_is_true(struct span map, const char *key);

/* The items of an encoded array, to be taken with read_value until it fails. */
struct span items_of(struct span array);

/* The map in an encoded array whose "name" is this. */
struct span item_named(struct span array, struct span name);

#endif
