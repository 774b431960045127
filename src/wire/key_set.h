/* key_set.h: notice a repeated key while a map is being packed, or written as JSON. */
#ifndef MW_WIRE_KEY_SET_H
#define MW_WIRE_KEY_SET_H

#include <stdint.h>

#include "base/buf.h"

/* A zeroed one is empty. It keeps where each key is, and no copy. */
struct key_set {
    struct key_slot *slots;
    size_t capacity;
    size_t count;
};

/* Adds the encoded or quoted key that runs from `offset`, which is past the map's head, to the end
 * of `packed`. Earlier keys must not have moved. Returns 0, EEXIST or ENOMEM. */
int key_set_add(struct key_set *set, struct span packed, size_t offset);

/* Empties it for the next map, in a time that does not depend on the last. */
void key_set_clear(struct key_set *set);
void key_set_release(struct key_set *set);

#endif
