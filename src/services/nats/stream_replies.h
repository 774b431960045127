/* stream_replies.h: publish a stream's items, each with its number, and then its answer. */
#ifndef MW_SERVICES_NATS_STREAM_REPLIES_H
#define MW_SERVICES_NATS_STREAM_REPLIES_H

#include "services/common/body.h"

struct stream;

/* What the router is to be told of a stream's request. False if that must be tried again later. */
struct stream_ops {
    bool (*ack)(void *call, uint64_t taken);
    bool (*cancel)(void *call);
};

/* Before link_open. */
void stream_replies_open(const struct stream_ops *ops);

/* Publishes all that waits. Every stream must have had its answer. */
void stream_replies_close(void);

bool stream_replies_are_pending(void);

/* Goes on with whatever had to wait. */
void stream_replies_review(void);

/* Copies `subject`. */
struct stream *stream_create(const char *subject, enum body_format format, void *call);
void stream_add_item(struct stream *stream, struct span item);

/* The answer follows the items that wait. The stream then frees itself, and `call` may go now. */
void stream_end(struct stream *stream, const struct message *answer);
void stream_fail(struct stream *stream, const struct wire_error *error);

#endif
