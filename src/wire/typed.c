/* typed.c: find typed values. The router asks this of every answer, and a worker of every request
 * to a C handler. */
#include "wire/typed.h"

/* A large message is most often a few values around one binary, which a walk skips and a search
 * would read. Past this many values, the search is the quicker. */
enum {
    VALUES_BEFORE_SEARCH = 8
};

bool typed_is_in(struct span values)
{
    for (size_t seen = 0; values.size > 0; seen++) {
        const struct token token = token_peek(values);

        if (typed_is_token(token, values))
            return true;
        if (seen == VALUES_BEFORE_SEARCH &&
            memchr(values.data, (unsigned char)TYPED_EXTENSION, values.size) == NULL)
            return false;
        token_advance(&values, MIN(token_size(token), values.size));
    }
    return false;
}
