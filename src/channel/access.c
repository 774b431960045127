/* access.c: match a method against a listener's `allow`. */
#include "channel/access.h"

#include "base/text.h"
#include "wire/message.h"

bool access_admits(const struct access *access, struct span method, enum audience audience)
{
    const struct span allow = access->allow;
    const bool admin = audience == AUDIENCE_ADMIN;
    char name[METHOD_NAME_MAX + 1];

    if (audience == AUDIENCE_NOBODY || (access->closed && audience != AUDIENCE_ANYONE))
        return false;
    if (audience == AUDIENCE_ANYONE || access->everything)
        return true;
    if (allow.size == 0)
        return !admin;
    text_copy(name, sizeof(name), method);
    for (const char *glob = allow.data; glob < allow.data + allow.size; glob += strlen(glob) + 1) {
        /* A broad glob such as "*" must not hand out the power to stop the server. */
        if (text_glob(glob, name) && (!admin || strncmp(glob, "pool.", strlen("pool.")) == 0))
            return true;
    }
    return false;
}
