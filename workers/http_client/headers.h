/* headers.h: the header fields that a caller asks us to send. */
#ifndef MW_HTTP_CLIENT_HEADERS_H
#define MW_HTTP_CLIENT_HEADERS_H

#include <curl/curl.h>
#include <mwpool/worker.h>

/* Whether the text may be a method or a field's name. */
bool headers_is_token(const char *text, size_t size);

/* NULL, or why they cannot be sent; then `*name` is the field at fault, if one is. */
const char *headers_check(msgpack_object_map headers, msgpack_object_str *name);

/* libcurl's list of checked fields, less those that a redirect has made wrong to send. NULL if
 * memory ran out. */
struct curl_slist *headers_list(msgpack_object_map headers, bool left_server, bool dropped_body);

#endif
