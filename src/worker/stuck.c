/* stuck.c: tell the supervisor which of a site's requests is stuck, or has lost the worker from a
 * thread. Runs in a worker. */
#include "channel/stuck.h"

#include <inttypes.h>
#include <mwpool/service.h>
#include <stdio.h>

#include "base/text.h"
#include "channel/child.h"
#include "channel/evidence.h"
#include "worker/request.h"

static mw_thread_request *find_handle;

static void describe(struct stuck_request *out, const struct request *request, bool in_thread)
{
    memset(out, 0, sizeof(*out));
    (void)snprintf(out->id, sizeof(out->id), REQUEST_ID_FORMAT, request->head.request);
    text_copy(out->method, sizeof(out->method), span_of(request->method->name));
    out->ran_ns = clock_now_ns() - request->started_ns;
    out->limit_ns = request->head.timeout_ns;
    out->in_thread = in_thread;
    if (request->meta.size > 0 && request->meta.size <= sizeof(out->meta)) {
        out->meta_size = (uint32_t)request->meta.size;
        memcpy(out->meta, request->meta.data, request->meta.size);
    }
}

void mw_service_report_stuck(struct mw_request *handle, bool in_thread, const char *stack)
{
    const struct request *request = request_lock(handle, __func__, MAIN_THREAD);
    struct stuck_request head;

    if (request == NULL)
        return;
    describe(&head, request, in_thread);
    runtime_unlock();

    const struct link_message message = {
        .type = FROM_WORKER_STUCK,
        .head = LINK_HEAD(head),
        .body = text_prefix(span_of(stack), STUCK_STACK_MAX),
    };
    /* If it is lost, a request that costs the worker still gets its incident then. */
    (void)link_send(runtime.link, &message);
}

/* In a signal handler, so without the lock. The request cannot end while its thread is here. */
static bool find_culprit(bool has_crashed, struct stuck_request *out)
{
    const struct request *request = request_find(find_handle(has_crashed));

    if (request == NULL)
        return false;
    /* Any thread may be caught with the interpreter while the loop's own code is what hangs. */
    if (!has_crashed && clock_now_ns() - request->timed_ns < request->head.timeout_ns / 2)
        return false;
    describe(out, request, true);
    return true;
}

void mw_service_on_thread_fault(mw_thread_request *find)
{
    find_handle = find;
    evidence_on_thread_fault(find_culprit);
}
