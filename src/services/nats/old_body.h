/* body.h: the payloads of the services that speak another protocol: parameters that come in, and
 * replies that go out as {"result": ...} or {"error": ...}. Safe from any thread. */
#ifndef MW_SERVICES_NATS_OLD_BODY_H
#define MW_SERVICES_NATS_OLD_BODY_H

#include <mwpool/json.h>
#include <mwpool/service.h>

enum body_format {
    BODY_JSON,
    BODY_MSGPACK,
    BODY_BYTES, /* in: one binary argument. Out: a binary result as it is, anything else as JSON. */
};

/* `data` is its holder's to free. It is NULL if there was no memory. */
struct body {
    char *data;
    size_t size;
    enum body_format format;
};

/* Reads a Content-Type, in any letter case and with any parameters. False if it is none of ours. */
bool old_body_format_named(const char *media_type, enum body_format *format);
const char *old_body_media_type(enum body_format format);

/* Makes an encoded array or map of a payload; an empty one, unless it is bytes, is no arguments.
 * Any code but MW_OK is the one to refuse with, and `why` is the sentence. */
enum mw_code body_read_params(enum body_format format, const char *data, size_t size,
                              struct body *params, struct mw_json_error *why);

/* These three never make BODY_BYTES of anything but a binary result. */
struct body body_of_result(enum body_format format, const void *encoded, size_t size);
struct body body_of_answer(enum body_format format, const struct mw_answer *answer);
struct body old_body_of_error(enum body_format format, enum mw_code code, bool started,
                              const char *message);

#endif
