/* message.h: the MessagePack-RPC envelope and the error map. Parameters and results stay bytes. */
#ifndef MW_WIRE_MESSAGE_H
#define MW_WIRE_MESSAGE_H

#include <mwpool/error.h>
#include <stdint.h>

#include "base/buf.h"

enum {
    METHOD_NAME_MAX = 255,
    TAG_MAX = 1024, /* an event's tag, or a glob */
    META_MAX = 4096,
    ITEM_HEAD_MAX = 20, /* the bytes around an item in its notification */
    JOB_ID_MAX = 255,
    CALLER_NAME_MAX = 255,        /* of whoever stands behind a call that a service brings */
    DOOR_CONNECTIONS_MAX = 65536, /* that one service may have open in the router */
};

#define RESERVED_PREFIX "mwpool/" /* of the tags that only the pool fires */
#define INCIDENT_TAG RESERVED_PREFIX "incident"
#define RELOAD_TAG RESERVED_PREFIX "reload"

/* Follows the name of a method that cannot take `kwargs`. */
#define MIXED_ARGUMENTS_REFUSAL                                                                    \
    "takes its arguments all by position or all by name, not some of each"

/* One of the `obstacles` of pool.health. The NATS bridge acts on it. */
#define OBSTACLE_QUEUE_FULL "the queue is full"

/* The notifications of a stream: [msgid, item] from the server, and [msgid, count] to it. */
#define STREAM_ITEM "stream.item"
#define STREAM_ACK "stream.ack"

#define NO_MSGID INT64_C(-1) /* nil on the wire */

enum message_kind {
    MESSAGE_REQUEST,
    MESSAGE_ANSWER,
    MESSAGE_NOTIFICATION,
    MESSAGE_UNKNOWN,
};

struct message {
    enum message_kind kind;
    int64_t msgid;      /* a uint32, or NO_MSGID */
    struct span method; /* 1 to METHOD_NAME_MAX bytes of UTF-8 with no NUL */
    struct span params; /* an encoded array or map */
    struct span kwargs; /* an encoded map, beside an array of params; neither is then empty */
    bool typed;         /* the sender reads typed values */
    bool stream;        /* it wants items as they are made */
    bool acks;          /* and will say how many its reader has taken; see wire/ack.h */
    struct span meta;   /* an encoded map of strings to strings; empty if there is none */
    int64_t timeout_ns; /* 0 if there is none; cut to a year */
    struct span error;  /* encoded; empty if nil */
    struct span result; /* encoded */
};

static inline size_t message_call_size(const struct message *call)
{
    return call->method.size + call->params.size + call->kwargs.size + call->meta.size;
}

/* Splits one scanned value. Returns NULL, or a sentence that says what is wrong with it; `kind`
 * and `msgid` are then set as far as they could be read. */
const char *message_parse(struct span bytes, struct message *message);

/* The msgid of a request of which only the start is at hand, or NO_MSGID. */
int64_t message_peek_msgid(struct span start);

bool message_meta_is_valid(struct span meta);

/* Leaves `kwargs` only if arguments are given both by position and by name; otherwise they are all
 * in `params`. Both are scanned, and `kwargs` may be empty. Returns NULL, or what is wrong. */
const char *message_settle_arguments(struct span *params, struct span *kwargs);

/* For bytes that have not been scanned: MW_OK if they are one array or map that a call can carry,
 * MW_TOO_LARGE if it nests too deep, else MW_BAD_REQUEST. */
enum mw_code message_check_params(struct span params);

/* Appends a request or a notification. */
void message_pack_call(struct buf *out, const struct message *message);

/* Appends a notification whose one parameter is a number: `event.missed` or `pool.cancel`. */
void message_pack_notice(struct buf *out, const char *method, uint64_t number);

/* Appends all of an answer but its result; an empty `error` is nil. */
void message_pack_answer_head(struct buf *out, int64_t msgid, struct span error);

/* Appends all of a stream's notification but its item. */
void message_pack_item_head(struct buf *out, int64_t msgid);

/* False if this notification is no stream's item. */
bool message_read_item(const struct message *message, int64_t *msgid, struct span *item);

/* Appends the parameters of STREAM_ACK: the reader has taken so many items in all. */
void message_pack_ack_params(struct buf *out, int64_t msgid, uint64_t count);

/* An error map. After the first three, members that are NULL, empty or 0 are left out. */
struct wire_error {
    enum mw_code code;
    bool started;
    struct span message;
    const char *request;
    const char *incident;
    unsigned attempts;
    struct span type;
    struct span traceback;
    struct span data; /* encoded */
    bool closing;     /* nothing that came after this message on its stream will be read */
    unsigned status;  /* for HTTP, as the handler chose */
};

/* Text is repaired if it is not UTF-8. */
void error_pack(struct buf *out, const struct wire_error *error);

/* Appends a whole answer. */
void message_pack_failure(struct buf *out, int64_t msgid, const struct wire_error *error);

/* As one string, "CODE: message". */
void error_pack_text(struct buf *out, const struct wire_error *error);

/* Whether a worker may say, with this code, that the request has not started. */
static inline bool error_code_can_refuse(enum mw_code code)
{
    return code == MW_BAD_REQUEST || code == MW_NOT_FOUND || code == MW_TOO_LARGE;
}

static inline bool error_status_is_valid(uint64_t status)
{
    return status >= 400 && status <= 599;
}

/* The inverse of mw_code_name. */
bool error_code_named(struct span name, enum mw_code *code);

#endif
