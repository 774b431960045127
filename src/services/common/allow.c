/* allow.c: see allow.h. Runs in a service's worker. */
#include "services/common/allow.h"

#include <fnmatch.h>
#include <string.h>

#include "services/common/util.h"

#define ADMIN_PREFIX "pool."

static bool is_listed(char *const *globs, const char *glob_prefix, const char *method)
{
    for (; *globs != NULL; globs++)
        if (starts_with(*globs, glob_prefix) && fnmatch(*globs, method, 0) == 0)
            return true;
    return false;
}

bool allow_lists(char *const *globs, const char *method)
{
    return globs[0] == NULL || is_listed(globs, "", method);
}

enum allowance allow_method(char *const *globs, const char *method)
{
    if (strcmp(method, "pool.cancel") == 0 || strcmp(method, "event.subscribe") == 0 ||
        strcmp(method, "event.unsubscribe") == 0)
        return ALLOW_NEVER;
    /* A broad glob such as "*" must not hand out the power to stop the server. */
    if (starts_with(method, ADMIN_PREFIX) && strcmp(method, "pool.methods") != 0)
        return is_listed(globs, ADMIN_PREFIX, method) ? ALLOW_YES : ALLOW_ADMIN;
    return allow_lists(globs, method) ? ALLOW_YES : ALLOW_UNLISTED;
}
