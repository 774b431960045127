/* wait.c: block one of a worker's threads, without re-entering its loop. */
#include "worker/wait.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "worker/outbox.h"
#include "worker/pool_settings.h"

#define MARGIN_MAX_NS (50 * MILLISECOND)

/* Only the main thread hears the bell, and it may be waiting for another. So that one also looks.
 */
#define THREAD_LOOK_FIRST_NS (100 * MICROSECOND)
#define THREAD_LOOK_MAX_NS (50 * MILLISECOND)

enum {
    BELL,
    NUDGE,
    OWN_FDS,
    FEW_FDS = 8,
};

static int64_t less_margin(int64_t span_ns)
{
    return span_ns - CLAMP(span_ns / 10, 0, MARGIN_MAX_NS);
}

int64_t wait_deadline_ns(const struct request *request, int64_t timeout_ms)
{
    int64_t now_ns = clock_now_ns();
    int64_t own_ns = timeout_ms > 0 ? now_ns + user_ms_to_ns(timeout_ms) : NEVER;

    if (request == NULL)
        return timeout_ms > 0 ? own_ns : now_ns + less_margin(pool_settings.timeout_ns);

    const bool is_timed = !request_is_untimed(request);
    const int64_t from_ns = is_timed ? request->timed_ns : now_ns;
    const int64_t due_ns =
        is_timed ? request_deadline_ns(request)
                 : MIN(request->head.caller_deadline_ns, now_ns + request->head.timeout_ns);

    return MIN(own_ns, from_ns + less_margin(due_ns - from_ns));
}

static int poll_unlocked(struct pollfd *fds, size_t count, int timeout_ms)
{
    runtime_unlock();
    runtime_release();

    int ready = poll(fds, count, timeout_ms);
    int error = errno;
    runtime_acquire();
    runtime_lock();
    errno = error;
    return ready < 0 && error == EINTR ? 0 : ready;
}

/* Returns how many of the wait's own descriptors are ready, or -1 with errno. */
static int sleep_once(const struct wait *wait)
{
    struct pollfd few[FEW_FDS];
    size_t count = OWN_FDS + wait->fd_count;
    struct pollfd *fds = count <= FEW_FDS ? few : xcalloc(count, sizeof(*fds));
    bool may_sleep = channel_sleep(runtime.channel, wait->is_deaf ? 0 : 1U << RING_CONTROL);

    fds[BELL] = (struct pollfd){.fd = channel_bell_fd(runtime.channel), .events = POLLIN};
    fds[NUDGE] = (struct pollfd){.fd = runtime.nudge_fd, .events = POLLIN};
    for (size_t i = 0; i < wait->fd_count; i++)
        fds[OWN_FDS + i] = (struct pollfd){.fd = wait->fds[i].fd, .events = wait->fds[i].events};

    int ready = poll_unlocked(fds, count, may_sleep ? clock_poll_ms(wait->deadline_ns) : 0);
    channel_rise(runtime.channel);
    if (fds[BELL].revents != 0) {
        ready--;
        inbox_hear_bell();
    }
    if (fds[NUDGE].revents != 0) {
        ready--;
        runtime_clear_nudge();
    }
    for (size_t i = 0; i < wait->fd_count; i++)
        wait->fds[i].revents = fds[OWN_FDS + i].revents;
    if (fds != few)
        free(fds);
    return ready;
}

enum mw_code wait_for(const struct wait *wait)
{
    for (int64_t look_ns = THREAD_LOOK_FIRST_NS;; look_ns = MIN(2 * look_ns, THREAD_LOOK_MAX_NS)) {
        outbox_flush();
        if (!wait->is_deaf)
            inbox_collect();
        if (wait->is_over != NULL && wait->is_over(wait->context))
            return MW_OK;
        if (wait->request != NULL && request_notice_cancel(request_find(wait->request)))
            return explain(MW_CANCELLED, "the request was cancelled");
        if (runtime.router_gone)
            return explain(MW_UNAVAILABLE, "the router is gone");
        if (clock_now_ns() >= wait->deadline_ns)
            return explain(MW_TIMEOUT, "the wait reached its deadline");
        if (!runtime_on_main_thread()) {
            runtime_await_news(MIN(clock_now_ns() + look_ns, wait->deadline_ns));
            continue;
        }

        int ready = sleep_once(wait);
        if (ready < 0)
            return refuse(MW_UNAVAILABLE, "cannot wait: %s", strerror(errno));
        if (ready > 0)
            return MW_OK;
    }
}

static bool all_is_sent(void *context UNUSED)
{
    return outbox_is_empty();
}

void wait_until_sent(void)
{
    runtime_lock();
    wait_for(&(struct wait){.is_over = all_is_sent,
                            .deadline_ns = clock_now_ns() + pool_settings.close_timeout_ns / 4});
    runtime_unlock();
}

enum mw_code mw_poll(struct mw_request *handle, struct pollfd *fds, size_t count,
                     int64_t timeout_ms)
{
    const struct request *request = request_lock(handle, __func__, MAY_BLOCK);

    if (request == NULL)
        return MW_DENIED;

    enum mw_code code = wait_for(&(struct wait){
        .deadline_ns = wait_deadline_ns(request, timeout_ms),
        .request = handle,
        .fds = fds,
        .fd_count = count,
    });
    runtime_unlock();
    return code;
}
