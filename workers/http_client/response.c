/* response.c: gather an HTTP response's header fields and body. Runs in workers. */
#include "response.h"

#include <stdlib.h>
#include <strings.h>

#define BUDGET_IN_MESSAGES 16 /* of max_message, for all of a worker's unfinished bodies */

struct field {
    char *name; /* in lower case */
    struct buf value;
    size_t first_size; /* of the first of its values, if it has been repeated */
};

static const char head_too_large[] = "the headers are larger than 64K, or more than 256";
static size_t held_bytes;

static void drop_fields(struct response *response)
{
    for (size_t i = 0; i < response->field_count; i++) {
        free(response->fields[i].name);
        buf_release(&response->fields[i].value);
    }
    response->field_count = 0;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

/* These three return NULL, or the excess. This adds the text, trimmed, to the value; after
 * `separator` if there is a value already. */
static const char *extend(struct field *field, const char *separator, const char *text, size_t size)
{
    while (size > 0 && is_blank(text[size - 1]))
        size--;
    while (size > 0 && is_blank(text[0]))
        text++, size--;
    if (size > 0 && field->value.size > 0)
        buf_append(&field->value, separator, strlen(separator));
    buf_append(&field->value, text, size);
    return field->value.failed ? RESPONSE_NO_ROOM : NULL;
}

/* Points `latest` at the field of that name, which is added if it is new. */
static const char *select_field(struct response *response, const char *name, size_t size)
{
    for (response->latest = 0; response->latest < response->field_count; response->latest++) {
        const char *known = response->fields[response->latest].name;

        if (strncasecmp(known, name, size) == 0 && strlen(known) == size)
            return NULL;
    }
    if (response->field_count == RESPONSE_FIELDS_MAX)
        return head_too_large;
    if (response->fields == NULL)
        response->fields = malloc(RESPONSE_FIELDS_MAX * sizeof(*response->fields));

    char *copy = response->fields != NULL ? strndup(name, size) : NULL;
    if (copy == NULL)
        return RESPONSE_NO_ROOM;
    for (char *c = copy; *c != '\0'; c++) {
        if (*c >= 'A' && *c <= 'Z')
            *c += 'a' - 'A';
    }
    response->fields[response->field_count++] = (struct field){.name = copy};
    return NULL;
}

static const char *read_line(struct response *response, const char *line, size_t size)
{
    static const char status_line[] = "HTTP/";
    const char *colon = memchr(line, ':', size);

    response->head_bytes += size;
    if (response->head_bytes > RESPONSE_HEAD_BYTES_MAX)
        return head_too_large;
    if (response->head_ended)
        return NULL; /* a trailer, which no proxy has checked as it does a header */
    if (size >= strlen(status_line) && memcmp(line, status_line, strlen(status_line)) == 0) {
        drop_fields(response); /* they were an interim response's */
        return NULL;
    }
    if (size > 0 && is_blank(line[0]) && response->field_count > 0)
        return extend(&response->fields[response->latest], " ", line, size);
    if (colon == NULL)
        return NULL;

    size_t name_size = (size_t)(colon - line);
    const char *excess = select_field(response, line, name_size);
    if (excess != NULL)
        return excess;

    /* A cookie's date has a comma in it, so cookies could not be told apart by one. */
    struct field *field = &response->fields[response->latest];
    if (field->first_size == 0)
        field->first_size = field->value.size;
    return extend(field, strcmp(field->name, "set-cookie") == 0 ? "\n" : ", ", colon + 1,
                  size - name_size - 1);
}

bool response_take_line(struct response *response, const char *line, size_t size)
{
    response->excess = read_line(response, line, size);
    return response->excess == NULL;
}

bool response_take_body(struct response *response, const char *data, size_t size)
{
    if (size > response->body_bytes_max - response->body.size)
        response->body_too_large = true;
    else if (held_bytes + size > BUDGET_IN_MESSAGES * mw_setting("max_message").via.u64)
        response->excess = "the bodies that this worker is reading are too large together";
    else if (buf_reserve(&response->body, size) == NULL)
        response->excess = RESPONSE_NO_ROOM;
    if (response->body_too_large || response->excess != NULL)
        return false;
    buf_append(&response->body, data, size);
    held_bytes += size;
    return true;
}

struct span response_field(struct response *response, const char *name)
{
    for (size_t i = 0; i < response->field_count; i++) {
        struct field *field = &response->fields[i];

        if (strcmp(field->name, name) == 0)
            return (struct span){buf_text(&field->value),
                                 field->first_size > 0 ? field->first_size : field->value.size};
    }
    return span_of("");
}

static msgpack_object text_or_bytes(const char *data, size_t size)
{
    if (size == 0)
        return mw_text("");
    return mw_is_utf8(data, size) ? mw_string(data, size) : mw_bytes(data, size);
}

void response_send(const struct response *response, struct mw_request *request, long status,
                   const char *url)
{
    const char *body = response->body.size > 0 ? response->body.data : "";
    msgpack_object_kv headers[RESPONSE_FIELDS_MAX];
    size_t count = 0;

    for (size_t i = 0; i < response->field_count; i++) {
        const struct field *field = &response->fields[i];

        if (mw_is_utf8(field->name, strlen(field->name)))
            headers[count++] = (msgpack_object_kv){
                mw_text(field->name), text_or_bytes(field->value.data, field->value.size)};
    }
    mw_return(request, MW_MAP({mw_text("status"), mw_int(status)},
                              {mw_text("headers"), mw_map(headers, count)},
                              {mw_text("body"), mw_bytes(body, response->body.size)},
                              {mw_text("url"), text_or_bytes(url, strlen(url))}));
}

void response_clear(struct response *response)
{
    drop_fields(response);
    free(response->fields);
    held_bytes -= response->body.size;
    buf_release(&response->body);
    *response = (struct response){.body_bytes_max = response->body_bytes_max};
}
