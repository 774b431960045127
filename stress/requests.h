/* requests.h: the runner's own account of every request: what was sent, where, when, and what came
 * back. It is a ring, so a run of any length takes the same memory. */
#ifndef MW_STRESS_REQUESTS_H
#define MW_STRESS_REQUESTS_H

#include <mwpool/answer.h>
#include <sys/queue.h>

#include "base/buf.h"
#include "wire/ack.h"
#include "witness.h"

struct connection;

enum {
    PADDING_MAX = 256 * 1024
};

enum fault_kind {
    FAULT_NONE,
    FAULT_MILD,  /* a fault that answers */
    FAULT_DIES,  /* a fault that ends its worker */
    FAULT_HANGS, /* a fault that only FAULT_TIMEOUT ends */
};

struct method {
    const char *name;
    enum fault_kind fault;
    bool idempotent;
    bool streams, batches;
};

/* How a request's items are read. */
enum reader {
    READER_NONE,   /* it does not ask for a stream */
    READER_PLAIN,  /* with no `ack` */
    READER_PROMPT, /* this and the rest have `ack` */
    READER_SLOW,
    READER_STALLED, /* it takes nothing */
};

/* A request, as a scenario chooses it. */
struct request_spec {
    const struct method *method;
    uint32_t argument;
    uint32_t padding;    /* bytes that must come back unchanged */
    int64_t deadline_ns; /* the caller's own, as a span; 0 for none */
    struct plan plan;
    enum reader reader;
    uint32_t cancel_after; /* so many items; 0 for never */

    /* For HTTP, whose body is `argument` times the padding. Its reply has that plan.items times. */
    bool is_chunked, is_last; /* of its connection */
};

/* What has come of a request's items. */
struct item_ledger {
    uint32_t count;                /* one past the highest index */
    uint32_t gap_start, gap_end;   /* the first that were skipped; equal if none was */
    size_t unacked_bytes, largest; /* as item_cost counts */
};

struct reading {
    LIST_ENTRY(request) link; /* among those that rest */
    int64_t rests_until_ns;   /* 0 while it reads */
    struct ack_pace pace;
};

enum request_state {
    REQUEST_FREE,
    REQUEST_OPEN,
    REQUEST_ANSWERED,
    REQUEST_DROPPED, /* no answer is awaited any more */
};

struct request {
    TAILQ_ENTRY(request) link; /* among its connection's open requests, oldest first */
    struct connection *conn;
    struct request_spec spec;
    uint64_t serial; /* its low half is the msgid */
    int64_t sent_ns;
    int64_t intended_ns; /* latency counts from here */
    int64_t moved_ns;    /* when it was sent, or an item came, or its reader went on */
    int64_t lost_ns;     /* run.lost_ns when it was sent */
    int64_t settled_ns;
    struct item_ledger items;
    struct reading reading;
    uint32_t call; /* libmwpool's number for it */
    enum request_state state;
    bool cancelled;
    bool said_unstarted;
};

void requests_init(void);

struct request *requests_add(struct connection *conn, const struct request_spec *spec,
                             int64_t intended_ns);

/* The bytes that must come back. */
struct span requests_padding(const struct request *request);

/* The request's parameters, valid until the next call. */
struct span requests_params(const struct request *request);

/* Takes one whole message from the wire. */
void requests_receive(struct connection *conn, struct span bytes);

/* Restarts the bound of a stream. */
void requests_note_progress(struct request *request);

/* The same, for some of an HTTP reply, which must have come in time. */
void requests_note_piece(struct request *request);

void requests_item(struct connection *conn, uint32_t msgid, struct span item);

/* `error` is NULL after a success. */
void requests_answer(struct connection *conn, uint32_t msgid, const struct mw_answer *error,
                     struct span result);

/* For a kind of connection that judges outcomes itself: the answer, or that none will come. */
void requests_conclude(struct request *request, const struct mw_answer *error);
void requests_drop(struct request *request);

void requests_cancel(struct request *request);

/* The connection has gone: by our own doing, or else by the server's. */
void requests_abandon(struct connection *conn);
void requests_cut_off(struct connection *conn);

/* Gives up on the connection's requests that are far past their bound. */
void requests_expire(struct connection *conn);

bool requests_are_settled(void);

/* The last check of every request. Call it when no worker is left. */
void requests_finish(void);

#endif
