/* call.h: one request as JSON-RPC 2.0: the line that asks, and the meaning of the lines that come.
 */
#ifndef MW_STDIO_CALL_H
#define MW_STDIO_CALL_H

#include <mwpool/worker.h>

#include "lines.h"

/* Zero it to start, and use it for one request after another. */
struct call {
    struct mw_request *request; /* NULL once it has been answered */
    uint32_t id;
    bool is_open;       /* the program has yet to give its answer */
    bool is_heard;      /* the program has said something about it */
    bool is_stream;     /* so the program knows stream.cancel */
    bool is_stopped;    /* no more items are wanted */
    bool saw_near_miss; /* a line had its id, or was an answer, but not both */
    int64_t item_ns;    /* when its last item was sent on; 0 if there was none */

    /* These last from one request to the next. */
    bool has_answered;   /* ever */
    bool owes_no_answer; /* it has been sent a notification, which it may not have read yet */
    bool is_out_of_step; /* what it writes next cannot be trusted */
};

/* Appends the request's line. False after answering, if JSON cannot hold the arguments. */
bool call_begin(struct call *call, struct mw_request *request, const char *method, struct buf *out);

/* Acts on a line of the program's output. False if it is no message for the open request. */
bool call_take(struct call *call, const struct line *line);

/* Appends the notification that no more items are wanted, if the program streams. */
void call_cancel(struct call *call, struct buf *out);

#endif
