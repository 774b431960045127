/* acks.c: decide when a reader acknowledges its items, and see that the server waits for it. */
#include "acks.h"

#include "base/text.h"
#include "connection.h"
#include "run.h"
#include "traffic.h"
#include "violations.h"

#define REST (20 * MILLISECOND)

/* Beyond the window: what its worker already had credit for. */
#define CREDIT_BYTES (256 * KIB)

static LIST_HEAD(, request) resting = LIST_HEAD_INITIALIZER(resting);

static void acknowledge(struct request *request)
{
    request->items.unacked_bytes = 0;
    request->conn->kind->acknowledge(request->conn, request);
    traffic_wake(request->conn);
}

static void check_window(struct request *request, size_t size)
{
    struct item_ledger *ledger = &request->items;

    ledger->unacked_bytes += item_cost(size);
    ledger->largest = MAX(ledger->largest, item_cost(size));
    /* One item may pass the window, one the credit, and one is the result. */
    if (ledger->unacked_bytes <= ACK_WINDOW_BYTES + CREDIT_BYTES + 3 * ledger->largest)
        return;
    violations_add(VIOLATION_OVERRUN, request, "%s of items came that it had not acknowledged",
                   text_size(ledger->unacked_bytes).text);
    ledger->unacked_bytes = 0;
    requests_cancel(request); /* it may be endless */
}

static void rest(struct request *request)
{
    request->reading.rests_until_ns = run.now_ns + REST;
    LIST_INSERT_HEAD(&resting, request, reading.link);
    if (request->conn->kind->rest != NULL)
        request->conn->kind->rest(request->conn, request);
}

void acks_take(struct request *request, size_t size)
{
    const enum reader reader = request->spec.reader;

    if (request->items.count == request->spec.cancel_after)
        requests_cancel(request);
    if (reader == READER_PLAIN)
        return;
    check_window(request, size);

    const bool is_due = ack_pace_take(&request->reading.pace, size, run.now_ns);
    if (is_due && reader == READER_PROMPT)
        acknowledge(request);
    else if (is_due && reader == READER_SLOW && request->reading.rests_until_ns == 0)
        rest(request);
}

void acks_forget(struct request *request)
{
    if (request->reading.rests_until_ns != 0)
        LIST_REMOVE(request, reading.link);
    request->reading.rests_until_ns = 0;
}

void acks_tick(void)
{
    for (struct request *request = LIST_FIRST(&resting), *next; request != NULL; request = next) {
        next = LIST_NEXT(request, reading.link);
        if (run.now_ns < request->reading.rests_until_ns)
            continue;
        acks_forget(request);
        request->reading.pace.acked_ns = run.now_ns; /* or it would rest at every item */
        requests_note_progress(request);
        acknowledge(request);
    }
}
