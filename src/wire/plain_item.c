/* plain_item.c: spell one item of an array, in whichever of numpy's types it has. */
#include <float.h>
#include <math.h>

#include "wire/pack.h"
#include "wire/speller.h"
#include "wire/token.h"

#define NOT_A_TIME INT64_MIN

enum {
    NUMBER_BYTES_MAX = 9,
    RUN_MAX = 1024, /* numbers between two checks of the bounds */
    CHARACTER_BYTES = 4,
    HALF_FRACTION_BITS = 10,
    HALF_EXPONENT_MAX = 31,
};

/* Gives `otherwise` if there are no digits. Stops ahead of a digit too many. */
static uint64_t take_number(struct span *rest, uint64_t otherwise)
{
    const size_t size = rest->size;
    uint64_t number = 0;

    for (; rest->size > 0 && *rest->data >= '0' && *rest->data <= '9' && number < INT32_MAX;
         token_advance(rest, 1))
        number = 10 * number + (uint64_t)(*rest->data - '0');
    return rest->size < size ? number : otherwise;
}

/* `note` is what stood in brackets. A long double has its bits of fraction there, since machines
 * differ in what they keep in those bytes. */
static bool is_float(uint64_t size, struct span note)
{
    if (note.size == 0)
        return size == 2 || size == 4 || size == 8;
    return size == sizeof(long double) && take_number(&note, 0) == LDBL_MANT_DIG - 1 &&
           note.size == 0;
}

static bool settle_type(struct item_type *type, struct span note)
{
    const uint64_t size = type->size;

    switch (type->kind) {
    case 'f':
        return is_float(size, note);
    case 'c':
        return size % 2 == 0 && is_float(size / 2, note);
    case 'M':
    case 'm':
        if (note.size == 0)
            return size == 8;
        type->multiple = (int64_t)take_number(&note, 1);
        type->unit = time_unit_named(note);
        return size == 8 && type->unit != NULL;
    case 'b':
        return size == 1;
    case 'i':
    case 'u':
        return size == 1 || size == 2 || size == 4 || size == 8;
    case 'U':
        type->size *= CHARACTER_BYTES;
        return true;
    case 'T': /* strings of any length, which travel as objects do */
    case 'O':
        type->kind = 'O';
        type->size = 1; /* so that an array's size is its number of items */
        return size == 0;
    default:
        return type->kind == 'S' || type->kind == 'V';
    }
}

bool item_type_parse(struct span text, struct item_type *type)
{
    if (text.size < 2 || (text.data[0] != '<' && text.data[0] != '>' && text.data[0] != '|'))
        return false;
    *type = (struct item_type){.kind = text.data[1], .big_endian = text.data[0] == '>'};
    token_advance(&text, 2);
    type->size = take_number(&text, 0);
    if (text.size == 0)
        return settle_type(type, text);
    return text.size > 2 && text.data[0] == '[' && text.data[text.size - 1] == ']' &&
           settle_type(type, (struct span){text.data + 1, text.size - 2});
}

/* Of 1 to 8 bytes. */
static ALWAYS_INLINE uint64_t load(const char *bytes, uint64_t size, bool big_endian)
{
    uint64_t bits = 0;

    if (size == 1)
        return (uint8_t)*bytes;
    if (size == sizeof(bits)) {
        memcpy(&bits, bytes, sizeof(bits));
        return big_endian ? be64toh(bits) : le64toh(bits);
    }
    for (uint64_t i = 0; i < size; i++)
        bits = bits << 8 | (uint8_t)bytes[big_endian ? i : size - 1 - i];
    return bits;
}

static int64_t load_signed(const char *bytes, const struct item_type *type)
{
    const unsigned unused = (64 - 8 * (unsigned)type->size) % 64;

    return (int64_t)(load(bytes, type->size, type->big_endian) << unused) >> unused;
}

static double widen_half(uint64_t bits)
{
    const unsigned exponent = (bits >> HALF_FRACTION_BITS) & HALF_EXPONENT_MAX;
    const unsigned one = 1U << HALF_FRACTION_BITS;
    const unsigned fraction = bits & (one - 1);
    double magnitude = fraction == 0 ? (double)INFINITY : (double)NAN;

    if (exponent == 0)
        magnitude = fraction * 0x1p-24;
    else if (exponent < HALF_EXPONENT_MAX)
        magnitude = (one + fraction) * 0x1p-25 * (1U << exponent);
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

static double load_long_double(const char *bytes, bool big_endian)
{
    const bool is_swapped = big_endian != (BYTE_ORDER == BIG_ENDIAN);
    char native[sizeof(long double)];
    long double number;

    for (size_t i = 0; i < sizeof(native); i++)
        native[i] = bytes[is_swapped ? sizeof(native) - 1 - i : i];
    memcpy(&number, native, sizeof(number));
    return (double)number;
}

static double load_float(const char *bytes, uint64_t size, bool big_endian)
{
    if (size > sizeof(double))
        return load_long_double(bytes, big_endian);

    const uint64_t bits = load(bytes, size, big_endian);
    const uint32_t narrow_bits = (uint32_t)bits;
    float narrow;
    double wide;

    if (size == 2)
        return widen_half(bits);
    memcpy(&narrow, &narrow_bits, sizeof(narrow));
    memcpy(&wide, &bits, sizeof(wide));
    return size == sizeof(narrow) ? (double)narrow : wide;
}

/* numpy pads a string with NULs, of `width` bytes each. */
static uint64_t unpadded_size(const char *bytes, uint64_t size, unsigned width)
{
    while (size > 0 && bytes[size - 1] == '\0')
        size--;
    return roundup(size, width);
}

/* In UTF-8; 0 if it is no character. */
static unsigned size_of_character(uint64_t code)
{
    if (code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return 0;
    return 1U + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
}

static void put_character(struct buf *out, uint64_t code)
{
    static const uint8_t leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    const unsigned size = size_of_character(code);
    uint8_t utf8[CHARACTER_BYTES];

    for (unsigned i = size; i > 1; i--, code >>= 6)
        utf8[i - 1] = (uint8_t)(0x80 | (code & 0x3f));
    utf8[0] = (uint8_t)(leads[size] | code);
    buf_append(out, utf8, size);
}

static bool spell_string(struct speller *speller, const struct item_type *type, const char *bytes)
{
    const uint64_t end = unpadded_size(bytes, type->size, CHARACTER_BYTES);
    msgpack_packer packer = pack_into(speller->out);
    size_t size = 0;

    for (uint64_t at = 0; at < end; at += CHARACTER_BYTES) {
        unsigned more = size_of_character(load(bytes + at, CHARACTER_BYTES, type->big_endian));

        if (more == 0)
            return speller_malformed(speller);
        size += more;
    }
    (void)msgpack_pack_str(&packer, size); /* a failure is left in the buffer */
    for (uint64_t at = 0; at < end; at += CHARACTER_BYTES)
        put_character(speller->out, load(bytes + at, CHARACTER_BYTES, type->big_endian));
    return true;
}

static bool spell_time(struct speller *speller, const struct item_type *type, int64_t count)
{
    if (count == NOT_A_TIME) {
        pack_nil(speller->out);
        return true;
    }
    if (type->unit == NULL) {
        pack_int(speller->out, count);
        return true;
    }
    if (__builtin_mul_overflow(count, type->multiple, &count))
        return speller_malformed(speller);
    return (type->kind == 'M' ? spell_date : spell_duration)(speller, type->unit, count);
}

static bool spell_complex(struct speller *speller, const struct item_type *type, const char *bytes,
                          unsigned depth)
{
    const uint64_t half = type->size / 2;

    if (!spell_list_head(speller, 2, depth))
        return false;
    pack_double(speller->out, load_float(bytes, half, type->big_endian));
    pack_double(speller->out, load_float(bytes + half, half, type->big_endian));
    return true;
}

bool item_is_number(const struct item_type *type)
{
    return type->kind == 'b' || type->kind == 'i' || type->kind == 'u' || type->kind == 'f';
}

static ALWAYS_INLINE int put(void *context, const char *data, size_t size)
{
    char **end = context;

    *end = mempcpy(*end, data, size);
    return 0;
}

/* Into room that has been reserved, so the packer cannot fail. Returns the end. */
__attribute__((flatten)) static char *
put_numbers(char *end, struct item_type type, const char *bytes, uint64_t stride, uint64_t count)
{
    msgpack_packer packer = {.data = &end, .callback = put};

    for (uint64_t i = 0; i < count; i++) {
        const char *item = bytes + i * stride;

        if (type.kind == 'f')
            (void)msgpack_pack_double(&packer, load_float(item, type.size, type.big_endian));
        else if (type.kind == 'u')
            (void)msgpack_pack_uint64(&packer, load(item, type.size, type.big_endian));
        else if (type.kind == 'i')
            (void)msgpack_pack_int64(&packer, load_signed(item, &type));
        else
            (void)(*item != 0 ? msgpack_pack_true(&packer) : msgpack_pack_false(&packer));
    }
    return end;
}

bool spell_numbers(struct speller *speller, const struct item_type *type, const char *bytes,
                   uint64_t stride, uint64_t count)
{
    for (uint64_t done = 0; done < count; done += RUN_MAX) {
        const uint64_t run = MIN(count - done, (uint64_t)RUN_MAX);
        char *start = buf_reserve(speller->out, run * NUMBER_BYTES_MAX);

        if (start == NULL)
            return speller_out_of_memory(speller);

        const char *end = put_numbers(start, *type, bytes + done * stride, stride, run);
        buf_commit(speller->out, (size_t)(end - start));
        if (!speller_charge(speller, 0))
            return false;
    }
    return true;
}

bool spell_item(struct speller *speller, const struct item_type *type, const char *bytes,
                unsigned depth)
{
    struct buf *out = speller->out;

    if (item_is_number(type))
        return spell_numbers(speller, type, bytes, 0, 1);
    switch (type->kind) {
    case 'c':
        return spell_complex(speller, type, bytes, depth);
    case 'M':
    case 'm':
        return spell_time(speller, type, load_signed(bytes, type));
    case 'U':
        return spell_string(speller, type, bytes);
    case 'S':
        pack_bin(out, (struct span){bytes, unpadded_size(bytes, type->size, 1)});
        return true;
    default:
        pack_bin(out, (struct span){bytes, type->size});
        return true;
    }
}
