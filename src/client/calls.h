/* calls.h: a client's calls, each from its submission to its one answer.
 *
 *     queued -> staged -> sent -> ended
 *
 * A staged call is in the transport's buffer, at least in part. The server cannot have started it,
 * so it is queued again if the connection is lost. A sent one is only if the server has said that
 * it read nothing so far on. */
#ifndef MW_CLIENT_CALLS_H
#define MW_CLIENT_CALLS_H

#include <sys/queue.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "client/connection.h"
#include "wire/answer.h"
#include "wire/message.h"

enum call_state {
    CALL_QUEUED,
    CALL_STAGED,
    CALL_SENT,
    CALL_ENDED,
    CALL_STATES,
};

enum call_kind {
    CALL_AWAITED,      /* a blocked thread takes its answer and frees it */
    CALL_CALLBACK,     /* the user's callback gets the answer, in a later step */
    CALL_INTERNAL,     /* our own callback, if any, gets it at once, under the lock */
    CALL_STREAM,       /* the same, but it can still be found until its reader finishes it */
    CALL_NOTIFICATION, /* ends when it has been written */
};

struct call {
    TAILQ_ENTRY(call) link;
    UT_hash_handle hh;
    uint32_t id; /* also its msgid */
    enum call_state state;
    enum call_kind kind;
    bool cancelled;
    bool fail_fast;       /* ends when connecting fails */
    bool this_connection; /* means nothing to the next one */
    bool open_ended;      /* a stream with no deadline but that of its next item */
    int64_t deadline_ns;
    int64_t give_up_ns;
    uint64_t end_position; /* in the transport's output */
    size_t size;
    struct message message; /* its bytes follow the struct */
    mw_answer_callback *callback;
    void *context;
    struct mw_answer *answer;
};

TAILQ_HEAD(call_list, call);

struct calls {
    struct connection *connection;
    struct call_list lists[CALL_STATES]; /* of the ended, only those whose callback is due */
    struct call *by_id;
    uint32_t last_id;
    size_t count;
    size_t size;
    int64_t expiry_ns; /* no call gives up before this */
    /* Places in the transport's output. An answer proves that all before its call was read. */
    uint64_t read_position;
    uint64_t notification_position;
    uint64_t cancel_position;
    uint64_t closing_position; /* the server has said that it reads no further; or 0 */
    bool notification_lost;
};

void calls_init(struct calls *calls, struct connection *connection);
uint32_t calls_next_id(struct calls *calls);

/* Queues a copy of the method, arguments and meta of `message`. NULL if memory ran out. */
struct call *calls_add(struct calls *calls, enum call_kind kind, const struct message *message,
                       int64_t deadline_ns);
void calls_move_to_front(struct calls *calls, struct call *call);
struct call *calls_find(struct calls *calls, uint32_t id);

/* Takes an ended call out of the books, frees it and returns its answer. */
struct mw_answer *calls_finish(struct calls *calls, struct call *call);

/* Writes as much as the connected transport takes. */
void calls_write(struct calls *calls, int64_t now_ns);
void calls_answer(struct calls *calls, const struct message *answer);
void calls_cancel(struct calls *calls, struct call *call, int64_t now_ns);
void calls_expire(struct calls *calls, int64_t now_ns);

/* Ends a stream now with `answer`, which may be NULL, and tells the server; unless it has ended. */
void calls_abandon(struct calls *calls, struct call *call, struct mw_answer *answer);

/* An open-ended stream's time runs only while its reader has nothing to take: from the second of
 * these until the first. */
void calls_hold_stream(struct calls *calls, struct call *call);
void calls_await_item(struct calls *calls, struct call *call, int64_t now_ns);

/* Tells the server that so many of the stream's items have been taken. */
void calls_ack_stream(struct calls *calls, struct call *call, uint64_t taken);

/* After the connection was lost, and after an attempt to make one failed. */
void calls_disconnect(struct calls *calls);
void calls_fail_fast(struct calls *calls);

/* Ends every call at once; notifications too, if asked. */
void calls_abort(struct calls *calls, bool notifications);

/* Whether the server may have yet to read a notification or a cancellation. */
bool calls_unconfirmed(const struct calls *calls);

/* Whether the server may have it, and has yet to answer. */
static inline bool call_is_out(const struct call *call)
{
    return call->state == CALL_STAGED || call->state == CALL_SENT;
}

static inline struct call *calls_first(const struct calls *calls, enum call_state state)
{
    return TAILQ_FIRST(&calls->lists[state]);
}

#endif
