/* web.h: how a site's HTTP request and its reply travel as one streamed call. The gateway has
 * checked all that it sends. It believes nothing that comes back.
 *
 * The call's params are [head, body], both binary. Its items, and then its result, are the reply's
 * *pieces*; a short reply is only a result. The result ends the reply, and may be nil for no piece.
 * Once a WebSocket is accepted, pieces go both ways as items. A piece is one of:
 *
 *     bin                                some of the body, or a WebSocket's binary message
 *     str                                a WebSocket's text message
 *     [status, reason, fields, body]     the reply's head, first and once; all but status are bin
 *     [code, reason]                     a WebSocket's close; the reason is str
 *
 * `fields` holds each header's name and value, with a NUL after each. */
#ifndef MW_WIRE_WEB_H
#define MW_WIRE_WEB_H

#include <mwpool/error.h>
#include <stdint.h>
#include <strings.h>

#include "base/buf.h"
#include "wire/read.h"

#define WEB_METHOD_SUFFIX ".http" /* after its pool's name */
#define WEB_META_KEY "http"       /* "GET /orders/7": printable ASCII, and never the query */

enum {
    WEB_BODY_INLINE_MAX = 256 * 1024, /* a larger request body is in a file */
    WEB_PIECE_MAX = 256 * 1024,       /* of a reply's body; a worker splits a larger one */
    WEB_ACCEPTED = 101,               /* the status that accepts a WebSocket */
};

enum web_flag {
    WEB_SECURE = 1,    /* by TLS, or as a trusted proxy says */
    WEB_HTTP_1_0 = 2,  /* else 1.1 */
    WEB_WEBSOCKET = 4, /* it is a correct handshake, which a reply may accept or pass over */
    WEB_HAS_BODY = 8,  /* its framing gave it one, perhaps empty */
};

enum web_part {
    WEB_METHOD,
    WEB_PATH,        /* still escaped, as it was sent */
    WEB_QUERY,       /* without its question mark */
    WEB_SCRIPT_NAME, /* where the site is mounted: empty, or a path with no slash at its end */
    WEB_CLIENT,      /* an address as text; empty for a Unix socket that forwards none */
    WEB_SERVER,      /* the same, or the socket's path */
    WEB_FIELDS,      /* names in lower case. A body that came in chunks has a content-length. */
    WEB_BODY_FILE,   /* a path, to open at once; empty if the body is in the call */
    WEB_PART_COUNT,
};

struct web_request {
    uint32_t flags;
    uint16_t client_port, server_port; /* 0 where there is none */
    uint64_t body_size;
    struct span parts[WEB_PART_COUNT];
    struct span body;
};

enum web_piece_kind {
    WEB_PIECE_NONE,
    WEB_PIECE_BYTES,
    WEB_PIECE_TEXT,
    WEB_PIECE_HEAD,
    WEB_PIECE_CLOSE,
};

struct web_piece {
    enum web_piece_kind kind;
    unsigned number;    /* a head's status, or a close's code */
    struct span reason; /* a head with none gets its status's usual one */
    struct span fields;
    struct span body;
};

/* The readers take one encoded value and borrow from it. False if it is anything else. */
void web_pack_request(struct buf *params, const struct web_request *request);
bool web_read_request(struct span params, struct web_request *request);
void web_pack_piece(struct buf *out, const struct web_piece *piece);
bool web_read_piece(struct span encoded, struct web_piece *piece);

/* 0 unless the encoded value is a head. */
uint16_t web_piece_status(struct span encoded);

/* Takes the first header off `fields`. False at their end. */
bool web_next_field(struct span *fields, struct span *name, struct span *value);

/* In any letter case, as HTTP compares names and tokens. */
static inline bool web_word_is(struct span word, const char *text)
{
    return word.size == strlen(text) && strncasecmp(word.data, text, word.size) == 0;
}

/* The value of up to 18 digits, such as a Content-Length; -1 for any other text. */
int64_t web_number(struct span text);

/* What RFC 9110 allows, so that neither can end a line. A reason has a value's rule. */
bool web_name_is_valid(struct span name);
bool web_value_is_valid(struct span value);

/* "GET /orders/7", for people to know a call by. Empty unless `method` is a site's. */
static inline struct span web_request_name(struct span method, struct span meta)
{
    const size_t size = strlen(WEB_METHOD_SUFFIX);

    if (method.size < size ||
        memcmp(method.data + method.size - size, WEB_METHOD_SUFFIX, size) != 0)
        return (struct span){0};
    return member_text(meta, WEB_META_KEY);
}

/* The status of the page that a client gets when the call ends in this error. */
unsigned web_status_of(enum mw_code code, bool started);

#endif
