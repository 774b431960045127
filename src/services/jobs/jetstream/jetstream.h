/* jetstream.h: requests to JetStream that do not block, as libnats' own would. Each is sent again
 * until it is answered or some seconds have passed, so each must be safe to repeat. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_JETSTREAM_H
#define MW_SERVICES_JOBS_JETSTREAM_JETSTREAM_H

#include <mwpool/worker.h>

#include "services/nats/link.h"

/* JetStream's `err_code`s, and two of our own. */
enum {
    JETSTREAM_SILENT = -2, /* no response has come, which says nothing of what exists */
    JETSTREAM_ABSENT = -1, /* nothing listens on that subject */
    JETSTREAM_ACCOUNT_FULL = 10002,
    JETSTREAM_NO_CONSUMER = 10014,
    JETSTREAM_SERVER_FULL = 10023,
    JETSTREAM_NO_MESSAGE = 10037,
    JETSTREAM_NOT_FOR_ACCOUNT = 10039,
    JETSTREAM_TOO_LARGE = 10054,
    JETSTREAM_NAME_IN_USE = 10058,
    JETSTREAM_NO_STREAM = 10059,
    JETSTREAM_WRONG_SEQUENCE = 10071,
    JETSTREAM_NOT_CLUSTERED = 10074,
    JETSTREAM_NOT_ENABLED = 10076,
    JETSTREAM_STREAM_FULL = 10077,
    JETSTREAM_SUBJECT_IN_FLIGHT = 10164, /* a cluster has yet to store another write to it */
};

/* It lasts until the callback returns. */
struct response {
    const char *trouble; /* NULL on success */
    int64_t code;
    msgpack_object body;
    int64_t place;          /* in its stream, of what was stored */
    bool is_one_of_several; /* another copy of the request has had no response */
};

typedef void response_callback(void *context, const struct response *response);

/* Before link_open. */
void jetstream_open(void);

/* The callback runs exactly once, and never before this returns. `reply` is not used. */
void jetstream_send(const struct publication *what, response_callback *callback, void *context);

/* Sends `request` as JSON to "$JS.API.VERB.NAME". */
void jetstream_ask(const char *verb, const char *name, msgpack_object request,
                   response_callback *callback, void *context);

/* Asks for the INFO of a "STREAM" or a "CONSUMER", and does not wait for a missing one to appear.
 */
void jetstream_look_up(const char *kind, const char *name, response_callback *callback,
                       void *context);

void jetstream_delete(const char *stream, int64_t place, response_callback *callback,
                      void *context);

/* Removes the messages on `subject` up to and with `place`. */
void jetstream_purge(const char *stream, const char *subject, int64_t place,
                     response_callback *callback, void *context);

/* Whether a delete or a purge has removed something. */
bool jetstream_has_removed(const struct response *response);

/* Reads the stream's first message on `subject` that is at `place` or later. */
void jetstream_read_from(const char *stream, const char *subject, int64_t place,
                         response_callback *callback, void *context);

/* Returns the place of the message that a read has found, or 0, and puts its data in `data`. */
int64_t jetstream_take_message(const struct response *response, struct buf *data);

/* How long to wait after so many tries have met something that should soon pass. */
int64_t jetstream_pause_ns(unsigned tries);

/* After a new connection, when what was sent on the old one may be lost. */
void jetstream_resend(void);

#endif
