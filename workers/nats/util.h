/* util.h: small things that the bridge and the relay share. Safe from any thread. */
#ifndef MW_NATS_UTIL_H
#define MW_NATS_UTIL_H

#include <msgpack.h>
#include <stdbool.h>

#include "common/util.h"

bool is_text(msgpack_object value, const char *text);
bool is_true(msgpack_object value);
char *text_of(msgpack_object value);      /* a copy; NULL if it is no string, or holds a NUL */
int64_t integer_of(msgpack_object value); /* 0 if it is no integer that fits */
msgpack_object_array items_of(msgpack_object value); /* none if it is no array */

bool starts_with(const char *text, const char *start);

/* Whether `name` can follow a dot in a subject, and then means only itself. */
bool is_subject(const char *name);

/* `name` as one word of a subject, a key or a consumer's name: other bytes become =XX. */
char *escaped(const char *name);

/* 32 hexadecimal digits that nobody else has. */
struct token {
    char text[33];
};
struct token token_create(void);

double now_s(void); /* on CLOCK_MONOTONIC */

#endif
