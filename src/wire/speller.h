/* speller.h: what the files behind plain.h share. The bytes inside a typed value have not been
 * checked by anybody. Each function that returns false has left the reason in `outcome`. */
#ifndef MW_WIRE_SPELLER_H
#define MW_WIRE_SPELLER_H

#include "wire/plain.h"

struct speller {
    struct buf *out;
    size_t limit;
    uint64_t work_max;
    struct plain_outcome outcome; /* its `work` leaves out the bytes written, until the end */
};

/* plain.c. `depth` is the number of containers around what is written. */
bool spell_value(struct speller *speller, struct span *rest, unsigned depth);
bool spell_list_head(struct speller *speller, uint64_t count, unsigned depth);
bool speller_malformed(struct speller *speller);
bool speller_out_of_memory(struct speller *speller);

/* Counts some work, and checks all the bounds. */
bool speller_charge(struct speller *speller, uint64_t work);

/* plain_array.c */
bool spell_array(struct speller *speller, struct span body, unsigned depth);

/* The type of an array's items, from a string such as "<f8" or ">M8[10ms]". */
struct item_type {
    char kind; /* numpy's letter */
    bool big_endian;
    uint64_t size;
    const struct time_unit *unit; /* of a date or a duration; NULL if it has none */
    int64_t multiple;             /* of that unit */
};

/* plain_item.c. An item is the `size` bytes at `bytes`. */
bool item_type_parse(struct span text, struct item_type *type);
bool spell_item(struct speller *speller, const struct item_type *type, const char *bytes,
                unsigned depth);

/* Booleans, integers and real numbers are most of what large arrays hold, and are spelled in runs.
 */
bool item_is_number(const struct item_type *type);
bool spell_numbers(struct speller *speller, const struct item_type *type, const char *bytes,
                   uint64_t stride, uint64_t count);

/* plain_time.c. A name that is not one of numpy's units gives NULL. */
const struct time_unit *time_unit_named(struct span name);
bool spell_date(struct speller *speller, const struct time_unit *unit, int64_t count);
bool spell_duration(struct speller *speller, const struct time_unit *unit, int64_t count);

#endif
