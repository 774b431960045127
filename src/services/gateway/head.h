/* head.h: a request's target and header fields. */
#ifndef MW_SERVICES_GATEWAY_HEAD_H
#define MW_SERVICES_GATEWAY_HEAD_H

#include "base/buf.h"

enum header {
    HEADER_HOST,
    HEADER_CONTENT_TYPE,
    HEADER_CONTENT_ENCODING,
    HEADER_TRANSFER_ENCODING,
    HEADER_ACCEPT,
    HEADER_AUTHORIZATION,
    HEADER_EXPECT,
    HEADER_ORIGIN,
    HEADER_FETCH_SITE,
    HEADER_FORWARDED,
    HEADER_FORWARDED_FOR,
    HEADER_FORWARDED_PROTO,
    HEADER_FORWARDED_PROTOCOL,
    HEADER_FORWARDED_SSL,
    HEADER_SCRIPT_NAME,
    HEADER_REFERER,
    HEADER_USER_AGENT,
    HEADER_UPGRADE,
    HEADER_WEBSOCKET_KEY,
    HEADER_WEBSOCKET_VERSION,
    HEADER_TIMEOUT,
    HEADER_REQUEST_ID, /* from here on, they go in a call's `meta` */
    HEADER_TRACEPARENT,
    HEADER_TRACESTATE,
    HEADER_COUNT,
};

struct head {
    struct buf text;   /* the target, then each field's name and value, with a NUL after each */
    struct buf joined; /* the values of repeated fields, as lists */

    const char *path, *query;          /* still escaped, so that %2F cannot change their meaning */
    const char *headers[HEADER_COUNT]; /* NULL where there is none */
    struct span fields;                /* the part of `text` after the target */
};

extern const struct span header_names[HEADER_COUNT]; /* in lower case, with a NUL after each */

/* Fills in the rest once `text` is whole; until then `path` is NULL. Returns NULL, or what is
 * wrong. */
const char *head_index(struct head *head, bool needs_host);

void head_clear(struct head *head);
void head_release(struct head *head);

/* Takes the next item that is not empty off a list, without the white space around it. */
bool head_next_item(struct span *list, char separator, struct span *item);

/* The value of NAME=VALUE among an item's parameters; its data is NULL if there is none. */
struct span head_parameter(struct span item, const char *name);

/* Appends `text` as one segment of a path. */
void head_encode(struct buf *out, struct span text);

/* These decode part of the path, and a NAME=VALUE of the query. False unless each result is UTF-8
 * with no NUL, and fits. */
bool head_decode(struct span escaped, char *text, size_t capacity);
bool head_decode_pair(struct span pair, char *name, char *value, size_t capacity);

#endif
