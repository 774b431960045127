/* readers.h: hold the items of a client's streams until they are taken. The server is told how many
 * have been, and stays within a window of that, so the connection is always read. */
#ifndef MW_CLIENT_READERS_H
#define MW_CLIENT_READERS_H

#include "client/calls.h"
#include "wire/ack.h"

struct reader {
    TAILQ_ENTRY(reader) link; /* in `due` or in `resting` */
    struct readers *all;
    struct call *call; /* whose id is the stream's, and which holds the answer */
    mw_answer_callback *callback;
    void *context;
    bool paused;
    bool is_due;
    struct buf items; /* each after its size, a size_t */
    size_t count;
    struct ack_pace pace;
};

TAILQ_HEAD(reader_list, reader);

struct readers {
    struct calls *calls;
    struct reader_list due; /* those with something for their callback; they take turns */
    struct reader_list resting;
    size_t held_count;
};

void readers_init(struct readers *all, struct calls *calls);

/* Takes over a new CALL_STREAM. Without memory it is NULL, and the call is gone. */
struct reader *readers_add(struct readers *all, struct call *call, mw_answer_callback *callback,
                           void *context);
struct reader *readers_find(struct readers *all, uint32_t id);

/* Cancels the stream unless it has ended, and drops what it holds. */
void readers_remove(struct reader *reader);

/* False if the notification is no item. */
bool readers_receive(struct readers *all, const struct message *notification);

void readers_pause(struct reader *reader, bool paused);

static inline bool readers_can_take(const struct reader *reader)
{
    return reader->count > 0 || reader->call->state == CALL_ENDED;
}

/* The next item; or else the answer, and the reader is then gone. */
struct mw_answer *readers_take(struct reader *reader, int64_t now_ns);

/* At a close, once the calls have ended: all callbacks are due, and the other readers go. */
void readers_shut_down(struct readers *all);

#endif
