/* bytes.h: literal bytes and text comparisons for unit tests. Include it after cmocka.h. */
#ifndef MW_TESTS_BYTES_H
#define MW_TESTS_BYTES_H

#include "base/buf.h"

/* A string literal, NULs and all. */
#define BYTES(literal) ((struct span){literal, sizeof(literal) - 1})

static inline void assert_span_equal(struct span actual, struct span expected)
{
    assert_int_equal(actual.size, expected.size);
    assert_memory_equal(actual.data, expected.data, expected.size);
}

static inline void assert_mentions(const char *text, const char *part)
{
    if (text == NULL || strstr(text, part) == NULL)
        fail_msg("\"%s\" is not in \"%s\"", part, text != NULL ? text : "(null)");
}

#endif
