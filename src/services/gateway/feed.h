/* feed.h: the events that one stream has yet to write. Each is turned into text once for all the
 * streams that get it, a piece in each turn, so that no event holds up other clients. */
#ifndef MW_SERVICES_GATEWAY_FEED_H
#define MW_SERVICES_GATEWAY_FEED_H

#include "services/gateway/http.h"
#include "wire/message.h"

/* To start, set `http` and zero the others. */
struct feed {
    struct http *http; /* whose reply is the stream */
    bool is_closed;    /* to further events */
    size_t bytes;      /* that its events took in the router's messages */

    struct buf entries; /* pointers to them, in order */
    bool is_waiting;    /* for the first one's text */
    TAILQ_ENTRY(feed) in_waiting;
};

static inline bool feed_is_empty(const struct feed *feed)
{
    return feed->entries.size == 0;
}

/* Takes "event" or "event.missed". For `shared`, see worker/door.h. */
void feed_add(struct feed *feed, const struct message *notification, uint64_t shared);

/* Call in each of the client's turns. It asks for another if it could do more. */
void feed_write(struct feed *feed);
void feed_release(struct feed *feed);

#endif
