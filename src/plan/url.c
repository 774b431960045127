/* url.c: tell URLs from paths, and keep their secrets out of messages. Runs in `mwpool run`. */
#include "plan/url.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"

#define WORD_ENDS " \t\r\n\"<>" /* which no URL holds */
#define CLOSERS "')]},:;"       /* which after a URL belong to the sentence */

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

/* Where the first "://" ends, unless it is in the query; else the start. */
static const char *find_authority(const char *url)
{
    const char *slashes = memmem(url, strcspn(url, "?#"), "://", 3);

    return slashes != NULL ? slashes + 3 : url;
}

char *url_shown(const char *url)
{
    const char *authority = find_authority(url);
    const char *at = find_end_of_login(authority);
    const char *host = at != NULL ? at + 1 : authority;
    const char *query = authority + strcspn(authority, "?#");
    const int scheme_size = (int)(authority - url);

    /* Either the password has a ? or the query has an @, so neither side is safe. */
    if (query < host)
        return xasprintf("%.*s...", scheme_size, url);
    return xasprintf("%.*s%.*s%.1s%s", scheme_size, url, (int)(query - host), host, query,
                     *query != '\0' ? "..." : "");
}

/* A URL whose scheme is missing or mistyped still shows itself by a NAME=VALUE after a ?. */
static bool looks_like_url(const char *name)
{
    const char *query = strchr(name, '?');

    return find_authority(name) != name || (query != NULL && strchr(query, '=') != NULL);
}

char *url_or_path_shown(const char *name)
{
    return looks_like_url(name) ? url_shown(name) : xstrdup(name);
}

char *url_text_shown(struct span text)
{
    char *copy = xmemdup(text.data, text.size);
    struct buf out = {0};
    bool after_query = false; /* on this line; a space in a malformed URL must not end it */

    for (const char *at = copy; *at != '\0';) {
        size_t size = strcspn(at, WORD_ENDS);

        while (size > 0 && strchr(CLOSERS, at[size - 1]) != NULL)
            size--;

        const size_t gap = strspn(at + size, WORD_ENDS CLOSERS);
        char *word = xmemdup(at, size);
        const bool goes_on = after_query && strchr(word, '&') != NULL && strchr(word, '=') != NULL;
        char *shown = goes_on ? xstrdup("...") : url_or_path_shown(word);

        buf_append(&out, shown, strlen(shown));
        buf_append(&out, at + size, gap);
        after_query = (after_query || (strchr(word, '?') != NULL && looks_like_url(word))) &&
                      memchr(at + size, '\n', gap) == NULL;
        at += size + gap;
        free(shown);
        free(word);
    }
    free(copy);
    copy = xstrdup(buf_text(&out));
    buf_release(&out);
    return copy;
}
