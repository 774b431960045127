/* body.h: the payloads of the services that speak another protocol: parameters that come in, and
 * replies that go out as {"result": ...} or {"error": ...}. Both are converted a piece at a time.
 * Safe from any thread. */
#ifndef MW_SERVICES_COMMON_BODY_H
#define MW_SERVICES_COMMON_BODY_H

#include "wire/json_stream.h"
#include "wire/message.h"

enum body_format {
    BODY_JSON,
    BODY_MSGPACK,
    BODY_BYTES, /* in: one binary argument. Out: a binary result as it is, anything else as JSON. */
};

/* Reads a Content-Type, in any letter case and with any parameters. False if it is none of ours. */
bool body_format_named(const char *media_type, enum body_format *format);
const char *body_media_type(enum body_format format);

#define MEDIA_TYPE_REFUSAL                                                                         \
    "the Content-Type must be application/json, application/msgpack or application/octet-stream"

/* Reads an X-Timeout-Ms. Returns NULL, or what is wrong with it. */
const char *body_read_timeout(const char *text, int64_t *timeout_ns);

/* Makes an encoded array or map of a payload; an empty one, unless it is bytes, is no arguments.
 * To start, set the first two members and zero the others. */
struct body_reader {
    enum body_format format;
    size_t limit; /* of the parameters that JSON becomes */

    size_t size; /* of the payload so far */
    struct buf params;
    struct buf why;
    struct json_reader *json;
};

/* Any code but MW_OK is the one to refuse with, and `why` is the sentence. */
enum mw_code body_read(struct body_reader *reader, struct span piece);
enum mw_code body_read_end(struct body_reader *reader);
void body_reader_release(struct body_reader *reader);

#define BODY_PIECE_BYTES (32 * KIB) /* of JSON: some milliseconds of work, if it is all floats */

/* A reply, zeroed at first. Its `bytes` have `failed` if there was no memory. */
struct body {
    enum body_format format; /* never BODY_BYTES for anything but a binary result */
    bool is_error;           /* it can become one on the way, if JSON cannot hold the result */
    bool is_item;
    struct buf bytes;
    struct buf source; /* a copy of the answer's value; empty once the reply is whole */
    struct json_writer json;
};

/* These replace what it held. All but a large reply in JSON is whole at once. */
void body_start(struct body *body, enum body_format format, const struct message *answer);
void body_start_item(struct body *body, enum body_format format, struct span item); /* {"item": } */
void body_of_error(struct body *body, enum body_format format, const struct wire_error *error);

/* Adds a piece, unless it is whole. Returns whether it now is. */
bool body_write(struct body *body);
void body_release(struct body *body);

#endif
