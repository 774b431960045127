/* subjects.c: see subjects.h. Runs in the bridge and in the relay. */
#include "services/nats/subjects.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define PLAIN ALPHANUMERIC "_-"

/* NATS's clients name inboxes by NUIDs: a part that is the client's own, and then a counter. */
enum {
    NUID_SIZE = 22,
    NUID_COUNTER_SIZE = 10,
};

bool subject_can_hold(const char *name)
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

char *subject_word(const char *name)
{
    size_t room = 3 * strlen(name) + 1, size = 0;
    char *word = xcalloc(1, room);

    for (; *name != '\0'; name++) {
        if (strchr(PLAIN, *name) != NULL)
            word[size++] = *name;
        else
            size += (size_t)snprintf(word + size, room - size, "=%02X", (unsigned char)*name);
    }
    return word;
}

static struct span last_word(struct span subject)
{
    const char *dot = memrchr(subject.data, '.', subject.size);

    return dot != NULL ? span_after(subject, (size_t)(dot + 1 - subject.data)) : subject;
}

static bool is_nuid(struct span word)
{
    return word.size == NUID_SIZE && strspn(word.data, ALPHANUMERIC) == NUID_SIZE;
}

/* A client has one inbox, PREFIX.NUID.REQUEST; or, in the old style, a PREFIX.NUID for each
 * request. Of any other subject the last word is taken to be the request's. */
struct span subject_caller(const char *reply, size_t limit)
{
    const struct span whole = span_of(reply[0] != '\0' ? reply : ".");
    const struct span last = last_word(whole);
    struct span name =
        last.size < whole.size ? (struct span){whole.data, whole.size - last.size} : whole;

    if (name.size < whole.size && is_nuid(last_word((struct span){name.data, name.size - 1})))
        name.size -= NUID_COUNTER_SIZE + 1;
    else if (is_nuid(last))
        name.size = whole.size - NUID_COUNTER_SIZE;
    return span_after(name, name.size - MIN(name.size, limit));
}
