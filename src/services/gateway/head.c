/* head.c: find the parts of a request's head, once llhttp has checked and split it. Runs in the
 * gateway. */
#include "services/gateway/head.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/text.h"

#define KEPT_BYTES_MAX (2 * KIB) /* between requests */
#define NAME(text)                                                                                 \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }

const struct span header_names[HEADER_COUNT] = {
    [HEADER_HOST] = NAME("host"),
    [HEADER_CONTENT_TYPE] = NAME("content-type"),
    [HEADER_CONTENT_ENCODING] = NAME("content-encoding"),
    [HEADER_TRANSFER_ENCODING] = NAME("transfer-encoding"),
    [HEADER_ACCEPT] = NAME("accept"),
    [HEADER_AUTHORIZATION] = NAME("authorization"),
    [HEADER_EXPECT] = NAME("expect"),
    [HEADER_ORIGIN] = NAME("origin"),
    [HEADER_FETCH_SITE] = NAME("sec-fetch-site"),
    [HEADER_FORWARDED] = NAME("forwarded"),
    [HEADER_FORWARDED_FOR] = NAME("x-forwarded-for"),
    [HEADER_FORWARDED_PROTO] = NAME("x-forwarded-proto"),
    [HEADER_FORWARDED_PROTOCOL] = NAME("x-forwarded-protocol"),
    [HEADER_FORWARDED_SSL] = NAME("x-forwarded-ssl"),
    [HEADER_SCRIPT_NAME] = NAME("script_name"),
    [HEADER_REFERER] = NAME("referer"),
    [HEADER_USER_AGENT] = NAME("user-agent"),
    [HEADER_UPGRADE] = NAME("upgrade"),
    [HEADER_WEBSOCKET_KEY] = NAME("sec-websocket-key"),
    [HEADER_WEBSOCKET_VERSION] = NAME("sec-websocket-version"),
    [HEADER_TIMEOUT] = NAME("x-timeout-ms"),
    [HEADER_REQUEST_ID] = NAME("x-request-id"),
    [HEADER_TRACEPARENT] = NAME("traceparent"),
    [HEADER_TRACESTATE] = NAME("tracestate"),
};

static const char *after(const char *text)
{
    return text + strlen(text) + 1;
}

static int header_named(struct span name)
{
    int i = 0;

    while (i < HEADER_COUNT &&
           (name.size != header_names[i].size || strcasecmp(name.data, header_names[i].data) != 0))
        i++;
    return i;
}

/* A field that comes several times means the same as one with a list. */
static bool join(struct head *head, const char *fields, const bool repeated[HEADER_COUNT])
{
    const char *end = head->text.data + head->text.size;

    /* Each name makes room for a comma and a space, so nothing moves after this. */
    if (buf_reserve(&head->joined, head->text.size) == NULL)
        return false;
    for (int i = 0; i < HEADER_COUNT; i++) {
        if (!repeated[i])
            continue;
        head->headers[i] = head->joined.data + head->joined.size;
        for (const char *name = fields; name < end; name = after(after(name)))
            if (strcasecmp(name, header_names[i].data) == 0)
                buf_printf(&head->joined, "%s, ", after(name));
        head->joined.data[head->joined.size - 2] = '\0';
    }
    return true;
}

static const char *index_fields(struct head *head, const char *fields)
{
    const char *end = head->text.data + head->text.size;
    bool repeated[HEADER_COUNT] = {0}, any_repeated = false;

    for (const char *next = fields; next < end;) {
        const struct span name = span_of(next);
        const char *value = name.data + name.size + 1;
        const int i = header_named(name);

        if (name.size == 0)
            return "a header has no name";
        if (i < HEADER_COUNT) {
            repeated[i] = head->headers[i] != NULL;
            any_repeated |= repeated[i];
            head->headers[i] = value;
        }
        next = after(value);
    }
    if (repeated[HEADER_HOST])
        return "there is more than one Host header";
    return !any_repeated || join(head, fields, repeated) ? NULL : "the gateway is out of memory";
}

/* A whole URL's host counts in place of the header. It is moved over the scheme, to end it. */
static const char *index_url(struct head *head, char *url)
{
    if (strncasecmp(url, "http://", 7) != 0 && strncasecmp(url, "https://", 8) != 0)
        return "the target must be a path, or an http URL";

    const char *host = strchr(url, '/') + 2;
    const size_t size = strcspn(host, "/");
    head->path = host[size] != '\0' ? host + size : "/";
    head->headers[HEADER_HOST] = memmove(url, host, size);
    url[size] = '\0';
    return size > 0 ? NULL : "the target has no host";
}

/* Only the characters of RFC 3986's host and port. Applications put a path after it to make a URL,
 * in which a `?`, a `#` or a backslash would move that path. */
static bool is_host(const char *text)
{
    for (; *text != '\0'; text++)
        if (!isalnum((unsigned char)*text) && strchr(".:-_~[]%!$&'()*+,;=", *text) == NULL)
            return false;
    return true;
}

const char *head_index(struct head *head, bool needs_host)
{
    char *target = head->text.data;
    const char *fault = index_fields(head, after(target));
    char *mark = strchr(target, '?');

    if (fault != NULL)
        return fault;
    if (needs_host && head->headers[HEADER_HOST] == NULL)
        return "there is no Host header";
    head->fields = span_after(buf_span(&head->text), strlen(target) + 1);
    head->path = target;
    head->query = mark != NULL ? mark + 1 : "";
    if (mark != NULL)
        *mark = '\0';
    if (target[0] != '/' && strcmp(target, "*") != 0)
        fault = index_url(head, target);
    if (head->headers[HEADER_HOST] != NULL && !is_host(head->headers[HEADER_HOST]))
        return "the host is not a name or an address";
    return fault;
}

void head_clear(struct head *head)
{
    if (head->text.size > KEPT_BYTES_MAX)
        buf_release(&head->text);
    buf_clear(&head->text);
    buf_release(&head->joined);
    head->path = NULL;
    memset((void *)head->headers, 0, sizeof(head->headers));
}

void head_release(struct head *head)
{
    buf_release(&head->text);
    buf_release(&head->joined);
}

bool head_next_item(struct span *list, char separator, struct span *item)
{
    while (list->size > 0 && (list->data[0] == separator || isblank((unsigned char)list->data[0])))
        *list = span_after(*list, 1);
    if (list->size == 0)
        return false;

    const char *end = memchr(list->data, separator, list->size);
    *item = (struct span){list->data, end != NULL ? (size_t)(end - list->data) : list->size};
    *list = span_after(*list, item->size);
    while (isblank((unsigned char)item->data[item->size - 1]))
        item->size--;
    return true;
}

struct span head_parameter(struct span item, const char *name)
{
    const size_t size = strlen(name);
    struct span each;

    while (head_next_item(&item, ';', &each))
        if (each.size > size && each.data[size] == '=' && strncasecmp(each.data, name, size) == 0)
            return span_after(each, size + 1);
    return (struct span){0};
}

/* Clients take "." and ".." for steps among folders, so a leading dot is escaped. */
void head_encode(struct buf *out, struct span text)
{
    for (size_t i = 0; i < text.size; i++) {
        const unsigned char letter = (unsigned char)text.data[i];

        if (isalnum(letter) || letter == '-' || letter == '_' || (letter == '.' && i > 0))
            buf_append(out, &letter, 1);
        else
            buf_printf(out, "%%%02X", letter);
    }
}

static bool decode(struct span escaped, char plus, char *text, size_t capacity)
{
    const char *next = escaped.data, *end = next + escaped.size;
    size_t size = 0;

    for (; next < end && size < capacity - 1; next++) {
        if (*next == '%' && end - next > 2 && isxdigit((unsigned char)next[1]) &&
            isxdigit((unsigned char)next[2])) {
            text[size++] = (char)strtol((const char[]){next[1], next[2], '\0'}, NULL, 16);
            next += 2;
        } else {
            text[size++] = (char)(*next == '+' ? plus : *next);
        }
    }
    text[size] = '\0';
    return next == end && strlen(text) == size && text_is_utf8((struct span){text, size});
}

bool head_decode(struct span escaped, char *text, size_t capacity)
{
    return decode(escaped, '+', text, capacity);
}

bool head_decode_pair(struct span pair, char *name, char *value, size_t capacity)
{
    const char *equals = memchr(pair.data, '=', pair.size);

    if (equals == NULL)
        return false;

    const size_t size = (size_t)(equals - pair.data);
    return decode((struct span){pair.data, size}, ' ', name, capacity) &&
           decode(span_after(pair, size + 1), ' ', value, capacity);
}
