/* plain.c: copy a value, with each typed value in it spelled plainly. Runs in the router and in
 * workers. */
#include "wire/plain.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/scan.h"
#include "wire/speller.h"
#include "wire/typed.h"

#define NINE_DIGITS 1000000000U

/* An array of bytes with as many axes as may nest grows thirtyfold. Only one with no items, whose
 * axes cost nothing to claim, or a huge integer, can need more than this. */
#define WORK_PER_BYTE 64
#define WORK_ALLOWANCE MIB

static bool fail(struct speller *speller, enum mw_code code, const char *why)
{
    speller->outcome.code = code;
    speller->outcome.why = why;
    return false;
}

bool speller_malformed(struct speller *speller)
{
    return fail(speller, MW_BAD_REQUEST, "holds a typed value that has no plain spelling");
}

bool speller_out_of_memory(struct speller *speller)
{
    return fail(speller, MW_TOO_LARGE, "does not fit in memory in its plain spelling");
}

static bool too_deep(struct speller *speller)
{
    return fail(speller, MW_TOO_LARGE, "nests too deeply in its plain spelling");
}

bool speller_charge(struct speller *speller, uint64_t work)
{
    const struct buf *out = speller->out;

    if (out->size > speller->limit)
        return fail(speller, MW_TOO_LARGE, "is larger than max_message in its plain spelling");
    if (speller->outcome.work + work + out->size > speller->work_max)
        return fail(speller, MW_TOO_LARGE,
                    "holds an integer or an array that is too long to spell plainly");
    speller->outcome.work += work;
    return !out->failed || speller_out_of_memory(speller);
}

bool spell_list_head(struct speller *speller, uint64_t count, unsigned depth)
{
    if (depth >= SCAN_DEPTH_MAX)
        return too_deep(speller);
    pack_array(speller->out, count);
    return speller_charge(speller, 0);
}

/* The magnitude of a big-endian two's complement number, the most significant word first. */
static void load_magnitude(struct span bytes, bool negative, uint32_t *words, size_t count)
{
    unsigned carry = negative;

    for (size_t i = 0; i < bytes.size; i++) {
        unsigned byte = (uint8_t)bytes.data[bytes.size - 1 - i];

        byte = (negative ? byte ^ 0xff : byte) + carry;
        carry = byte >> 8;
        words[count - 1 - i / 4] |= (uint32_t)(byte & 0xff) << 8 * (i % 4);
    }
}

/* Uses up the words. Gives groups of nine digits, the least significant first, and their count. */
static size_t divide_into_groups(uint32_t *words, size_t count, uint32_t *groups)
{
    size_t group_count = 0;

    for (size_t first = 0; first < count;) {
        uint64_t rest = 0;

        for (size_t i = first; i < count; i++) {
            rest = rest << 32 | words[i];
            words[i] = (uint32_t)(rest / NINE_DIGITS);
            rest %= NINE_DIGITS;
        }
        groups[group_count++] = (uint32_t)rest;
        while (first < count && words[first] == 0)
            first++;
    }
    return group_count;
}

static bool spell_integer(struct speller *speller, struct span bytes)
{
    const size_t count = (bytes.size + 3) / 4;
    struct buf text = {0};

    if (count == 0)
        return speller_malformed(speller);
    if (!speller_charge(speller, (uint64_t)count * count / 2))
        return false;

    /* A word holds fewer than two groups. */
    uint32_t *words = calloc(3 * count, sizeof(*words));
    if (words == NULL)
        return speller_out_of_memory(speller);
    const bool negative = (int8_t)bytes.data[0] < 0;
    uint32_t *groups = words + count;

    load_magnitude(bytes, negative, words, count);
    size_t left = divide_into_groups(words, count, groups);
    buf_printf(&text, "%s%" PRIu32, negative ? "-" : "", groups[--left]);
    while (left > 0)
        buf_printf(&text, "%09" PRIu32, groups[--left]);
    pack_str(speller->out, buf_span(&text));
    speller->out->failed |= text.failed;
    buf_release(&text);
    free(words);
    return true;
}

/* What follows a space has no plain spelling. */
static bool spell_text(struct speller *speller, struct span text)
{
    const char *space = memchr(text.data, ' ', text.size);

    if (space != NULL)
        text.size = (size_t)(space - text.data);
    if (!text_is_utf8(text))
        return speller_malformed(speller);
    pack_str(speller->out, text);
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most SCAN_DEPTH_MAX deep */
static bool spell_typed(struct speller *speller, struct span body, unsigned depth)
{
    if (body.size == 0)
        return speller_malformed(speller);

    const enum typed_kind kind = (uint8_t)body.data[0];
    token_advance(&body, 1);
    switch (kind) {
    case TYPED_INTEGER:
        return spell_integer(speller, body);
    case TYPED_DECIMAL:
    case TYPED_UUID:
    case TYPED_DATE:
    case TYPED_TIME:
    case TYPED_DATETIME:
    case TYPED_DURATION:
        return spell_text(speller, body);
    case TYPED_SET:
    case TYPED_FROZEN_SET:
        if (token_peek(body).type != TOKEN_ARRAY)
            break;
        return spell_value(speller, &body, depth) && (body.size == 0 || speller_malformed(speller));
    case TYPED_ARRAY:
        return spell_array(speller, body, depth);
    }
    return speller_malformed(speller);
}

/* NOLINTNEXTLINE(misc-no-recursion): at most SCAN_DEPTH_MAX deep */
bool spell_value(struct speller *speller, struct span *rest, unsigned depth)
{
    const struct span start = *rest;
    const struct token token = token_peek(start);
    const uint64_t size = token_size(token);

    if (token.type == TOKEN_INVALID || size > start.size)
        return speller_malformed(speller);
    if (depth + (token.type == TOKEN_ARRAY || token.type == TOKEN_MAP) > SCAN_DEPTH_MAX)
        return too_deep(speller);
    token_advance(rest, size);
    if (!typed_is_token(token, start))
        buf_append(speller->out, start.data, size);
    else if (!spell_typed(speller, (struct span){start.data + token.head, token.value}, depth))
        return false;
    for (uint64_t left = token_children(token); left > 0; left--)
        if (!spell_value(speller, rest, depth + 1))
            return false;
    return speller_charge(speller, 0);
}

struct plain_outcome plain_spell(struct buf *out, struct span value, unsigned enclosing,
                                 size_t limit)
{
    struct speller speller = {
        .out = out,
        .limit = limit,
        .work_max = MIN(WORK_PER_BYTE * (uint64_t)value.size, 2 * (uint64_t)limit) + WORK_ALLOWANCE,
    };
    const bool spelled = spell_value(&speller, &value, enclosing);

    speller.outcome.work += out->size;
    if (!spelled)
        buf_release(out);
    return speller.outcome;
}
