/* records.h: what the router and a worker say to each other through the rings. A record's body
 * is its head struct, if it has one, then the parts that the head measures, in the order of its
 * members, then a last part that takes the rest. "Encoded" means one MessagePack value. The
 * router checks everything; a record that breaks these rules costs the worker its life. */
#ifndef MW_CHANNEL_RECORDS_H
#define MW_CHANNEL_RECORDS_H

#include <stdint.h>

#include "wire/message.h"

enum record_type {
    /* RING_REQUESTS. The id is the attempt. */
    RECORD_OFFER =
        1, /* offer_head, allow, job, method, meta, encoded kwargs and params. A batch has
              its members for params: each a member_head, job, meta, encoded argument. */

    /* RING_CONTROL */
    RECORD_CANCEL,  /* id: attempt. Its request has been answered; it should let go. It can
                       arrive just after the attempt has ended, never before it has started. */
    RECORD_OVERDUE, /* id: attempt, of a site. There a cancel only says that the caller has left;
                       this, with or without one before it, says to let go. */
    RECORD_PARTING, /* To a site's worker, once: it gets no more offers. */
    RECORD_CALLER_ITEM,  /* id: attempt, of a site. Encoded item; or none, if it could not be sent.
                          */
    RECORD_ADMITTED,     /* id: attempt. The reply to a DESCRIBE with max_in_flight: go on. */
    RECORD_TURNED_AWAY,  /* id: attempt. The other reply: end it with RECORD_REQUEUE, unrun. */
    RECORD_CREDIT,       /* id: attempt. An int64_t, to add to its credit for items. */
    RECORD_CALL_ITEM,    /* id: call. Encoded item. */
    RECORD_CALL_RESULT,  /* id: call. Encoded result. Each call gets this or the next, once. */
    RECORD_CALL_ERROR,   /* id: call. Encoded error map, as on the wire. */
    RECORD_EVENT,        /* An event's notification. Once, however many globs match. */
    RECORD_MISSED,       /* id: the number of events dropped at this place in the order */
    RECORD_DOOR_MESSAGE, /* id: door_id. A MessagePack-RPC answer, item or `event.missed`; or
                            none, if an item could not be sent, which ends the connection. */
    RECORD_DOOR_EVENT,   /* id: door_id. An event's notification; or none, for the last again. */

    /* RING_OUT. Each started attempt ends with exactly one of the first four, cancelled or not.
     * So does each member of a batch, before the batch; or it shares the batch's failure. */
    RECORD_RESULT,    /* id: attempt. end_head, encoded result */
    RECORD_ERROR,     /* id: attempt. error_head, message, type, traceback, encoded data or none */
    RECORD_THROTTLED, /* id: attempt. It had no effect; slow the method down and try again. */
    RECORD_REQUEUE,   /* id: attempt. Only after RECORD_TURNED_AWAY. */
    RECORD_SKIPPED,   /* The worker came to a revoked offer, so it is taking offers again. Sent
                         when no later offer in the ring could be started. */
    RECORD_ITEM,      /* id: attempt. Encoded item; or none, if it could not be sent. Only with
                         OFFER_STREAM, and with credit above 0, from which it takes item_cost. */
    RECORD_WAITING,   /* id: attempt. It has no credit, and the loop stands still until it has. */
    RECORD_LISTED,    /* id: attempt. Its list of items grows: progress, of which nobody is told. */
    RECORD_PROGRESS,  /* id: attempt. Encoded data, or none. */
    RECORD_DESCRIBE,  /* id: attempt. describe_head, label, error_reply. With max_in_flight the
                         worker waits for the reply, reading only the control ring. */
    RECORD_CALL, /* id: call, of the worker's choosing, never 0 or reused. call_head, job, method,
                    meta, encoded kwargs and params. Also reaches event.subscribe and the other
                    built-in methods; subscriptions last until the worker goes. */
    RECORD_GIVE_UP,  /* id: call. Cancels it; its answer still comes. Frees what it has reserved. */
    RECORD_TAKEN,    /* id: call. A uint64_t: how many of its items have been read. */
    RECORD_READING,  /* The same, and the loop stands still until the next item. */
    RECORD_FIRE,     /* event_head, tag, encoded data */
    RECORD_RETIRING, /* The worker starts nothing more. Sent before the answer that it follows. */

    /* Only for an attempt of a site, which is its id. */
    RECORD_EARLY_RESULT, /* Encoded result. The attempt goes on, and ends as any does. */
    RECORD_LINGER,       /* Only if it is deferred, and once. */
    RECORD_ITEMS_TAKEN,  /* A uint64_t: how many of its caller's items have been read. */

    /* Only from a service that serves a listener. A connection's first call opens it. */
    RECORD_DOOR_CALL,   /* id: door_id. door_head, caller, a MessagePack-RPC message */
    RECORD_DOOR_CREDIT, /* id: door_id. An int64_t: how many more bytes have gone to its reader. */
    RECORD_DOOR_CLOSE,  /* id: door_id */
};

enum {
    CALLS_PER_WORKER_MAX = 16384, /* unanswered; a further one is answered `overloaded` */
    CALL_DEPTH_MAX = 8,
    ITEM_CREDIT = 256 * 1024,   /* that an attempt starts with */
    LINGERING_MAX = 65536,      /* on a worker; further ones keep their slots */
    SITE_MESSAGE_MAX = 1 << 30, /* in place of max_message, since a site has its own limits */
    BATCH_MAX = 10000,
    BATCH_WAIT_MAX_US = 60 * 1000 * 1000,
    LABEL_MAX = 63,
    ERROR_REPLY_MAX = 64 * 1024,
    /* Containers around each kind of value on the wire: the `enclosing` of scan_whole. */
    AROUND_PARAMS = 1,
    AROUND_KWARGS = 2,
    AROUND_RESULT = 1,
    AROUND_ITEM = 2,
    AROUND_SCHEMA = 3,
    AROUND_ERROR_DATA = 2,
    AROUND_EVENT_DATA = 2,
    AROUND_PROGRESS = 3,
};

/* A request's id is this number in REQUEST_ID_FORMAT. */
#define REQUEST_ID_FORMAT "%016" PRIx64
#define REQUEST_ID_SIZE 17

enum {
    OFFER_TIMEOUT_IS_SET = 1,   /* by the operator, so that a description does not change it */
    OFFER_TYPED = 2,            /* its caller reads typed values, or no answer at all */
    OFFER_HIDES_TRACEBACKS = 4, /* as in its caller's struct access */
    OFFER_STREAM = 8,           /* its caller takes items as they are made */
};

struct offer_head {
    uint64_t request;
    int64_t arrived_ns;
    int64_t caller_deadline_ns; /* or NEVER */
    int64_t timeout_ns;         /* of this attempt, from its start */
    uint32_t slot;              /* for offer_start */
    uint32_t attempt_number;    /* from 1 */
    uint16_t job_size;
    uint16_t method_size;
    uint32_t meta_size;
    uint32_t kwargs_size; /* 0 unless arguments come both by position and by name */
    uint32_t flags;
    uint32_t allow_size;   /* the caller's, as in struct access; only a service is told */
    uint32_t member_count; /* 0 unless it is a batch */
};

/* The attempts of a batch's members have the ids that follow its own. */
struct member_head {
    uint64_t request;
    int64_t arrived_ns;
    int64_t caller_deadline_ns;
    uint32_t attempt_number;
    uint32_t flags;
    uint16_t job_size;
    uint16_t meta_size;
    uint32_t argument_size;
};

struct end_head {
    /* How long the attempt held the loop when it started; dispatch learns from it. */
    int64_t held_ns;
};

struct error_head {
    struct end_head end;
    /* MW_HANDLER; or, with `started` false, MW_BAD_REQUEST, MW_NOT_FOUND or MW_TOO_LARGE; or
     * MW_TOO_LARGE for a result; or the code of a nested call's error that the handler passes on. A
     * service may refuse with any code.
     */
    uint32_t code;
    uint32_t started;
    uint32_t message_size;
    uint32_t type_size;
    uint32_t traceback_size;
    uint32_t status; /* as in mw_failure */
};

enum {
    DESCRIBE_IDEMPOTENT = 1,
    DESCRIBE_NOT_IDEMPOTENT = 2,
    DESCRIBE_ERROR_REPLY = 4, /* the last part replaces the listener's; empty means silence */
};

struct describe_head {
    int64_t timeout_ns; /* from the attempt's start; 0 leaves it */
    uint32_t flags;
    uint32_t max_in_flight; /* of the label, which it needs; 0 is no limit */
    uint32_t label_size;    /* 0 leaves it */
    uint32_t unused;
};

enum {
    CALL_BLOCKS = 1, /* the worker's loop stands still until the answer */
    CALL_TYPED = 2,  /* as the request option `typed` */
    /* From a service: nothing is run, but a worker is kept for a job, for `timeout_ns` from the
     * answer. The result says whether the method is paced, by a rate or by throttling. */
    CALL_RESERVES = 4,
    CALL_PACED = 8,    /* without it, a reservation for a paced method is `overloaded` */
    CALL_STREAMS = 16, /* as the request options `stream` and `ack`; it inherits no deadline */
};

/* With a parent, the router applies the parent's deadline less a margin, its cancellation and
 * its meta (unless the call has its own), and cancels the call when the parent's attempt ends. */
struct call_head {
    uint64_t parent;    /* an attempt, or 0 */
    int64_t timeout_ns; /* 0 for none of its own */
    uint32_t flags;
    uint32_t
        job_size; /* not 0 makes it an attempt at a job, which has no parent and never blocks */
    uint32_t method_size;
    uint32_t meta_size;
    uint32_t earlier_attempts; /* at the job */
    uint32_t kwargs_size;      /* 0 for none */
    uint64_t reservation;      /* the call that has reserved a worker for the job, or 0 */
    uint32_t job_word;
    uint32_t unused;
};

struct door_head {
    uint32_t composed; /* as in struct mw_sender */
    uint32_t caller_size;
};

/* A connection's number, from 1 to INT32_MAX, and a msgid or -1: if a large record cannot be sent,
 * this says whom to tell. */
static inline uint64_t door_id(uint32_t connection, int64_t msgid)
{
    return (uint64_t)connection << 33 | (uint64_t)(msgid + 1);
}

static inline uint32_t door_id_connection(uint64_t id)
{
    return (uint32_t)(id >> 33);
}

static inline int64_t door_id_msgid(uint64_t id)
{
    return (int64_t)(id & ((UINT64_C(1) << 33) - 1)) - 1;
}

struct event_head {
    uint32_t tag_size; /* 1 to TAG_MAX bytes of UTF-8, no NUL; only a service fires "mwpool/" */
};

#endif
