/* headers.c: check a caller's header fields, and choose those to send. Runs in workers. */
#include "headers.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define FIELDS_MAX 256
#define FIELDS_BYTES_MAX ((size_t)64 * 1024)

static bool begins_with(msgpack_object_str name, const char *prefix)
{
    return name.size >= strlen(prefix) && strncasecmp(name.ptr, prefix, strlen(prefix)) == 0;
}

static bool is_named(msgpack_object_str name, const char *word)
{
    return name.size == strlen(word) && begins_with(name, word);
}

bool headers_is_token(const char *text, size_t size)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789!#$%&'*+-.^_`|~";

    for (size_t i = 0; i < size; i++) {
        if (memchr(allowed, text[i], sizeof(allowed) - 1) == NULL)
            return false;
    }
    return size > 0;
}

static const char *check_field(msgpack_object_str name, msgpack_object value)
{
    if (is_named(name, "content-length") || is_named(name, "transfer-encoding"))
        return "it is worked out from the body";
    if (value.type != MSGPACK_OBJECT_STR)
        return "its value must be a string";
    for (size_t i = 0; i < value.via.str.size; i++) {
        unsigned char c = (unsigned char)value.via.str.ptr[i];

        if ((c < ' ' && c != '\t') || c == '\x7f')
            return "its value has a control character in it";
    }
    return NULL;
}

const char *headers_check(msgpack_object_map headers, msgpack_object_str *name)
{
    size_t bytes = 0;

    *name = (msgpack_object_str){0};
    if (headers.size > FIELDS_MAX)
        return "there are more than 256";
    for (size_t i = 0; i < headers.size; i++) {
        msgpack_object key = headers.ptr[i].key, value = headers.ptr[i].val;

        if (key.type != MSGPACK_OBJECT_STR || !headers_is_token(key.via.str.ptr, key.via.str.size))
            return "a name must be a string of letters, digits and marks such as -";

        const char *problem = check_field(key.via.str, value);
        if (problem != NULL) {
            *name = key.via.str;
            return problem;
        }
        bytes += (size_t)key.via.str.size + value.via.str.size;
    }
    return bytes > FIELDS_BYTES_MAX ? "they are larger than 64K" : NULL;
}

/* Any field may hold a key, so another server gets only those that are known not to. */
static bool is_harmless(msgpack_object_str name)
{
    return is_named(name, "accept") || begins_with(name, "accept-") ||
           is_named(name, "user-agent") || is_named(name, "range") ||
           is_named(name, "content-type");
}

static bool append(struct curl_slist *list, msgpack_object_str name, msgpack_object_str value)
{
    char *line;

    while (value.size > 0 && (value.ptr[0] == ' ' || value.ptr[0] == '\t'))
        value.ptr++, value.size--;
    /* To libcurl "Name:" means no such field, and "Name;" an empty one. */
    if (asprintf(&line, "%.*s%s%.*s", (int)name.size, name.ptr, value.size > 0 ? ": " : ";",
                 (int)value.size, value.size > 0 ? value.ptr : "") < 0)
        return false;

    bool appended = curl_slist_append(list, line) != NULL;
    free(line);
    return appended;
}

struct curl_slist *headers_list(msgpack_object_map headers, bool left_server, bool dropped_body)
{
    /* Otherwise libcurl asks leave to send a large body, and waits a second for a reply. */
    struct curl_slist *list = curl_slist_append(NULL, "Expect:");

    for (size_t i = 0; list != NULL && i < headers.size; i++) {
        msgpack_object_str name = headers.ptr[i].key.via.str;

        if ((left_server && !is_harmless(name)) || (dropped_body && begins_with(name, "content-")))
            continue;
        if (!append(list, name, headers.ptr[i].val.via.str)) {
            curl_slist_free_all(list);
            return NULL;
        }
    }
    return list;
}
