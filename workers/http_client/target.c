/* target.c: check and compare URLs. Runs in workers. */
#include "target.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Takes a part out of the URL. */
static CURLUcode extract(CURLU *parsed, CURLUPart part, CURLUcode if_absent, char **value)
{
    CURLUcode code = curl_url_get(parsed, part, value, CURLU_URLDECODE);

    if (code == if_absent)
        return CURLUE_OK;
    return code == CURLUE_OK ? curl_url_set(parsed, part, NULL, 0) : code;
}

static CURLUcode parse_parts(struct target *target, CURLU *parsed, const char *url)
{
    CURLUcode code = curl_url_set(parsed, CURLUPART_URL, url, 0);

    if (code == CURLUE_OK)
        code = extract(parsed, CURLUPART_USER, CURLUE_NO_USER, &target->username);
    if (code == CURLUE_OK)
        code = extract(parsed, CURLUPART_PASSWORD, CURLUE_NO_PASSWORD, &target->password);
    if (code == CURLUE_OK)
        code = curl_url_get(parsed, CURLUPART_HOST, &target->host, 0);
    if (code == CURLUE_OK)
        code = curl_url_get(parsed, CURLUPART_PORT, &target->port, CURLU_DEFAULT_PORT);
    if (code == CURLUE_OK)
        code = curl_url_get(parsed, CURLUPART_URL, &target->url, 0);
    return code;
}

static const char *after(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

const char *target_parse(struct target *target, const char *url)
{
    *target = (struct target){.secure = after(url, "https://") != NULL};

    const char *authority = after(url, target->secure ? "https://" : "http://");
    if (authority == NULL)
        return "it must begin with http:// or https://";
    /* libcurl would take the first part of the path for the host. */
    if (authority[0] == '/' || authority[0] == '\0')
        return "it names no host";
    if (strpbrk(url, " \t\r\n") != NULL)
        return "it has white space in it; write a space as %20";

    CURLU *parsed = curl_url();
    CURLUcode code = parsed != NULL ? parse_parts(target, parsed, url) : CURLUE_OUT_OF_MEMORY;
    curl_url_cleanup(parsed);
    return code == CURLUE_OK ? NULL : curl_url_strerror(code);
}

bool target_resolve(struct target *target, const struct target *base, struct span location)
{
    char *text = strndup(location.data, location.size);
    CURLU *parsed = curl_url();
    char *url = NULL;

    *target = (struct target){0};

    bool usable = text != NULL && text[0] != '\0' && parsed != NULL &&
                  curl_url_set(parsed, CURLUPART_URL, base->url, 0) == CURLUE_OK &&
                  curl_url_set(parsed, CURLUPART_URL, text, 0) == CURLUE_OK &&
                  curl_url_get(parsed, CURLUPART_URL, &url, 0) == CURLUE_OK &&
                  target_parse(target, url) == NULL;
    curl_free(url);
    curl_url_cleanup(parsed);
    free(text);
    return usable;
}

void target_release(struct target *target)
{
    curl_free(target->url);
    curl_free(target->host);
    curl_free(target->port);
    curl_free(target->username);
    curl_free(target->password);
    *target = (struct target){0};
}

bool target_is_same_server(const struct target *from, const struct target *to)
{
    if (strcasecmp(from->host, to->host) != 0)
        return false;
    if (from->secure == to->secure)
        return strcmp(from->port, to->port) == 0;
    return to->secure && strcmp(from->port, "80") == 0 && strcmp(to->port, "443") == 0;
}
