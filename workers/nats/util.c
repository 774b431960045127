/* util.c: see util.h. Runs in the bridge and in the relay. */
#include "nats/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

/* msgpack-c gives an empty string no address, which memcmp and memchr must not see. */
static const char *bytes_of(msgpack_object_str text)
{
    return text.size > 0 ? text.ptr : "";
}

bool is_text(msgpack_object value, const char *text)
{
    return value.type == MSGPACK_OBJECT_STR && value.via.str.size == strlen(text) &&
           memcmp(bytes_of(value.via.str), text, value.via.str.size) == 0;
}

bool is_true(msgpack_object value)
{
    return value.type == MSGPACK_OBJECT_BOOLEAN && value.via.boolean;
}

char *text_of(msgpack_object value)
{
    if (value.type != MSGPACK_OBJECT_STR ||
        memchr(bytes_of(value.via.str), '\0', value.via.str.size))
        return NULL;
    return copy_bytes(value.via.str.ptr, value.via.str.size);
}

int64_t integer_of(msgpack_object value)
{
    if (value.type == MSGPACK_OBJECT_POSITIVE_INTEGER && value.via.u64 <= INT64_MAX)
        return (int64_t)value.via.u64;
    return value.type == MSGPACK_OBJECT_NEGATIVE_INTEGER ? value.via.i64 : 0;
}

msgpack_object_array items_of(msgpack_object value)
{
    return value.type == MSGPACK_OBJECT_ARRAY ? value.via.array : (msgpack_object_array){0};
}

bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

bool is_subject(const char *name)
{
    for (;; name++) {
        size_t size = strcspn(name, ". \t\r\n\f");

        if (size == 0 || (size == 1 && (*name == '*' || *name == '>')))
            return false;
        name += size;
        if (*name != '.')
            return *name == '\0';
    }
}

char *escaped(const char *name)
{
    size_t room = 3 * strlen(name) + 1, size = 0;
    char *word = zeroed(room);

    for (; *name != '\0'; name++) {
        if (strchr(PLAIN, *name) != NULL)
            word[size++] = *name;
        else
            size += (size_t)snprintf(word + size, room - size, "=%02X", (unsigned char)*name);
    }
    return word;
}

struct token token_create(void)
{
    unsigned long long random[2];
    struct token token;

    /* So few bytes always come whole. */
    if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
        abort();
    (void)snprintf(token.text, sizeof(token.text), "%016llx%016llx", random[0], random[1]);
    return token;
}

double now_s(void)
{
    struct timespec now = {0};

    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
