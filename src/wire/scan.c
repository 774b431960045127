/* scan.c: find the end of a MessagePack value. Runs wherever bytes arrive from outside. */
#include "wire/scan.h"

#include "wire/token.h"

/* Every value takes a byte at least, so `owed` is the least that is still to come. */
static ALWAYS_INLINE enum scan_result scan(struct scanner *scanner, struct span input, size_t limit,
                                           unsigned depth_max)
{
    size_t offset = scanner->offset;
    uint64_t owed = offset == 0 ? 1 : scanner->owed;
    unsigned depth = scanner->depth;
    enum scan_result result = SCAN_DONE;

    while (owed > 0) {
        if (offset == input.size) {
            result = SCAN_MORE;
            break;
        }
        struct token token = token_peek((struct span){input.data + offset, input.size - offset});
        uint64_t size = token_size(token);
        uint64_t children = token_children(token);

        if (token.type == TOKEN_INVALID)
            result = SCAN_MALFORMED;
        else if (offset + size + children + owed - 1 > limit)
            result = SCAN_TOO_LARGE;
        else if (size > input.size - offset)
            result = SCAN_MORE;
        else if ((token.type == TOKEN_ARRAY || token.type == TOKEN_MAP) && depth >= depth_max)
            result = SCAN_TOO_DEEP;
        if (result != SCAN_DONE)
            break;

        offset += size;
        owed--;
        /* A container ends when no more is owed than before it began. */
        if (children > 0)
            scanner->owed_outside[depth++] = owed;
        owed += children;
        while (depth > 0 && scanner->owed_outside[depth - 1] == owed)
            depth--;
    }
    scanner->offset = offset;
    scanner->owed = owed;
    scanner->depth = depth;
    return result;
}

enum scan_result scan_next(struct scanner *scanner, struct span input, size_t limit)
{
    return scan(scanner, input, limit, SCAN_DEPTH_MAX);
}

enum scan_result scan_whole(struct span input, unsigned enclosing)
{
    struct scanner scanner;

    scan_reset(&scanner);

    enum scan_result result = scan(&scanner, input, input.size,
                                   SCAN_DEPTH_MAX - MIN(enclosing, (unsigned)SCAN_DEPTH_MAX));
    if (result == SCAN_TOO_DEEP || (result == SCAN_DONE && scanner.offset == input.size))
        return result;
    return SCAN_MALFORMED;
}
