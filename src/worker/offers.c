/* offers.c: the path from the request ring to a handler. Runs in a worker. For a blocking handler
 * it makes no system call and no allocation. */
#include "worker/offers.h"

#include <ev.h>

#include "worker/args.h"
#include "worker/batch.h"
#include "worker/methods.h"
#include "worker/outbox.h"
#include "worker/reply.h"

/* After this long the loop's own timers and descriptors get their turn. */
#define TURN_NS MILLISECOND

enum {
    STARTS_PER_TURN_MAX = 512
};

static struct record_scratch scratch;
static struct offer offer;
static bool skipped; /* the last offer had been revoked, and the router does not know we saw it */

static void answer_not_found(struct mw_request *request)
{
    MW_FAIL(request, .code = MW_NOT_FOUND, .not_started = true,
            .message = "the worker's code has no such method");
}

static const struct mw_method unknown_method = {
    .name = "", .handler = answer_not_found, .typed_ = true};

bool offers_are_welcome(void)
{
    return runtime.stage == STAGE_SERVING && !runtime.retiring && !runtime.router_gone &&
           !outbox_owes() && !request_is_paused() &&
           !atomic_load_explicit(&runtime.page->aborted, memory_order_relaxed);
}

static void split(void)
{
    struct span body = offer.record.body;

    if (offer.record.type != RECORD_OFFER || body.size < sizeof(offer.head))
        runtime_check_channel(CHANNEL_CORRUPT);
    memcpy(&offer.head, body.data, sizeof(offer.head));

    uint64_t params_at = (uint64_t)sizeof(offer.head) + offer.head.allow_size +
                         offer.head.job_size + offer.head.method_size + offer.head.meta_size +
                         offer.head.kwargs_size;
    if (params_at >= body.size || offer.head.member_count > BATCH_MAX ||
        offer.head.slot >= OFFER_SLOTS || offer.head.job_size > JOB_ID_MAX)
        runtime_check_channel(CHANNEL_CORRUPT);
    offer.allow = (struct span){body.data + sizeof(offer.head), offer.head.allow_size};
    offer.job = (struct span){offer.allow.data + offer.allow.size, offer.head.job_size};
    offer.method_name = (struct span){offer.job.data + offer.job.size, offer.head.method_size};
    offer.meta =
        (struct span){offer.method_name.data + offer.head.method_size, offer.head.meta_size};
    offer.kwargs = (struct span){offer.meta.data + offer.meta.size, offer.head.kwargs_size};
    offer.params = (struct span){body.data + params_at, body.size - (size_t)params_at};
    offer.method = methods_find(offer.method_name);
    if (offer.method == NULL)
        offer.method = &unknown_method;
}

static bool fetch(void)
{
    enum channel_result result =
        channel_get(runtime.channel, RING_REQUESTS, &offer.record, &scratch);
    runtime_check_channel(result);
    if (result == CHANNEL_OK)
        split();
    return result == CHANNEL_OK;
}

static void call_handler(struct request *request)
{
    const struct mw_method *method = request->method;
    struct mw_request *handle = request->handle;

    runtime_unlock();
    if (method->deferred)
        ev_now_update(runtime.loop); /* its timers count from now */
    method->handler(handle);
    runtime_leave_if_stray();
    runtime_lock();
    reply_if_silent(request);
}

/* Returns the time at which the handler returned. */
static int64_t run(int64_t now_ns)
{
    const struct mw_method *method = offer.method;
    struct request *request = request_begin(&offer, now_ns);

    if (request_is_batch(request) ? batch_unpack(request)
                                  : method->typed_ || args_make_plain(request))
        call_handler(request);
    now_ns = clock_now_ns();
    request_leave_handler(request, now_ns);
    return now_ns;
}

void offers_run(void)
{
    int64_t now_ns = clock_now_ns();
    int64_t until_ns = now_ns + TURN_NS;

    for (int i = 0; i < STARTS_PER_TURN_MAX && now_ns < until_ns && offers_are_welcome() && fetch();
         i++) {
        skipped = !offer_start(runtime.channel, offer.head.slot, offer.record.id, now_ns);
        if (skipped)
            record_release(&offer.record);
        else
            now_ns = run(now_ns);
    }
    if (skipped && !channel_has_input(runtime.channel, RING_REQUESTS)) {
        outbox_send(RECORD_SKIPPED, 0, NULL, 0);
        skipped = false;
    }
    channel_wake(runtime.channel);
}
