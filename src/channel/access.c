/* access.c: match a method against a listener's `allow`. */
#include "channel/access.h"

#include "base/text.h"
#include "wire/message.h"
#include "wire/read.h"

bool access_admits(const struct access *access, struct span method, enum audience audience)
{
    const struct span allow = access->allow;
    const bool admin = audience == AUDIENCE_ADMIN;
    /* A site's clients had no warning, and its gateway takes one last request from each. */
    const bool is_shut = access->closed && access->site == NULL;
    char name[METHOD_NAME_MAX + 1];

    if (audience == AUDIENCE_NOBODY || (is_shut && audience != AUDIENCE_ANYONE))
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

bool access_admits_event(const struct access *access, const char *tag, struct span data)
{
    if (access->allow.size == 0 || strncmp(tag, RESERVED_PREFIX, strlen(RESERVED_PREFIX)) != 0)
        return true;

    const struct span method = member_text(data, "method");
    return method.size == 0 || access_admits(access, method, AUDIENCE_LISTED) ||
           (strcmp(tag, INCIDENT_TAG) == 0 &&
            access_admits(access, span_of("pool.incidents"), AUDIENCE_ADMIN));
}
