/* key_set.c: an open hash table of offsets. uthash would take ten times the size of a short key,
 * and its hash has no secret, so a caller could choose keys that all collide. */
#include "wire/key_set.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>

enum {
    FIRST_CAPACITY = 16
};

struct key_slot {
    uint32_t hash;
    uint32_t offset; /* 0 if the slot is free */
};

static uint64_t secret = UINT64_C(0x9e3779b97f4a7c15);

/* If the kernel has no randomness yet, the table still works. */
static void choose_secret(void)
{
    uint64_t random = 0;

    if (getrandom(&random, sizeof(random), GRND_NONBLOCK) == sizeof(random))
        secret = random;
}

static uint32_t hash_of(struct span key)
{
    uint64_t hash = secret;

    for (size_t i = 0; i < key.size; i++) {
        hash = (hash ^ (unsigned char)key.data[i]) * (secret | 1);
        hash ^= hash >> 32;
    }
    return (uint32_t)hash;
}

static bool grow(struct key_set *set)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const size_t capacity = MAX(2 * set->capacity, (size_t)FIRST_CAPACITY);
    struct key_slot *slots = calloc(capacity, sizeof(*slots));

    if (slots == NULL)
        return false;
    (void)pthread_once(&once, choose_secret);
    for (size_t i = 0; i < set->capacity; i++) {
        size_t at = set->slots[i].hash & (capacity - 1);

        if (set->slots[i].offset == 0)
            continue;
        while (slots[at].offset != 0)
            at = (at + 1) & (capacity - 1);
        slots[at] = set->slots[i];
    }
    free(set->slots);
    set->slots = slots;
    set->capacity = capacity;
    return true;
}

int key_set_add(struct key_set *set, struct span packed, size_t offset)
{
    if (offset > UINT32_MAX || (set->count >= set->capacity / 4 * 3 && !grow(set)))
        return ENOMEM;

    const struct span key = {packed.data + offset, packed.size - offset};
    const uint32_t hash = hash_of(key);
    size_t at = hash & (set->capacity - 1);

    /* A key starts with its length or ends with a quote, so one is never the start of another. */
    for (; set->slots[at].offset != 0; at = (at + 1) & (set->capacity - 1)) {
        if (set->slots[at].hash == hash &&
            memcmp(packed.data + set->slots[at].offset, key.data, key.size) == 0)
            return EEXIST;
    }
    set->slots[at] = (struct key_slot){hash, (uint32_t)offset};
    set->count++;
    return 0;
}

void key_set_clear(struct key_set *set)
{
    if (set->capacity > FIRST_CAPACITY)
        key_set_release(set);
    else if (set->count > 0)
        memset(set->slots, 0, FIRST_CAPACITY * sizeof(*set->slots));
    set->count = 0;
}

void key_set_release(struct key_set *set)
{
    free(set->slots);
    *set = (struct key_set){0};
}
