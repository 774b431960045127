/* url.c: tell URLs from paths, and keep their logins out of messages. Runs in `mwpool run`. */
#include "plan/url.h"

#include <string.h>
#include <strings.h>

#include "base/alloc.h"

bool url_is_http(const char *name)
{
    return strncasecmp(name, "http://", 7) == 0 || strncasecmp(name, "https://", 8) == 0;
}

/* A password with a bare / ? or # in it ends the authority early, and looks like a bad port. */
static const char *find_end_of_login(const char *authority)
{
    const size_t size = strcspn(authority, "/?#");
    const char *at = memrchr(authority, '@', size);
    const char *host = at != NULL ? at + 1 : authority;
    const char *colon = *host != '[' ? memchr(host, ':', (size_t)(authority + size - host)) : NULL;

    if (colon != NULL && colon + 1 + strspn(colon + 1, "0123456789") != authority + size)
        return strrchr(authority, '@');
    return at;
}

char *url_shown(const char *url)
{
    const char *slashes = strstr(url, "://");
    const char *authority = slashes != NULL ? slashes + 3 : url;
    const char *at = find_end_of_login(authority);

    return xasprintf("%.*s%s", (int)(authority - url), url, at != NULL ? at + 1 : authority);
}

char *url_or_path_shown(const char *name)
{
    return strstr(name, "://") != NULL ? url_shown(name) : xstrdup(name);
}
