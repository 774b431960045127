/* subjects.c: see subjects.h. Runs in the bridge and in the relay. */
#include "services/nats/subjects.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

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
