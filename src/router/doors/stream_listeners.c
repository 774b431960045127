/* stream_listeners.c: accept stream connections, and keep them as a whole within the router's
 * descriptors and memory. */
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/text.h"
#include "router/doors/stream.h"

#define ACCEPT_PAUSE_NS (50 * MILLISECOND)
#define WARN_EVERY_NS (60 * SECOND)

enum {
    BATCH = 64,
    OWN_DESCRIPTORS = 24,
    CONTROL_DESCRIPTORS = 8, /* kept for the operator when others have taken the rest */
};

/* Workers come first: a router that cannot receive a worker's bell can serve nobody. */
static size_t connection_limit(const struct acceptor *acceptor)
{
    const struct streams *streams = acceptor->streams;
    size_t reserve = OWN_DESCRIPTORS + CONTROL_DESCRIPTORS;
    const struct pool *pool;
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return SIZE_MAX; /* accept will say when they have run out */
    TAILQ_FOREACH (pool, &streams->core->pools, entry)
        reserve += 2 * (size_t)pool->health.max_workers;
    if (streams->shares_descriptors)
        reserve += files.rlim_cur / 4 + streams->core->zeromq_descriptors;
    size_t limit = files.rlim_cur > reserve ? files.rlim_cur - reserve : 1;
    return acceptor->listener.spec.control ? limit + CONTROL_DESCRIPTORS : limit;
}

static void resume_accepting(UNUSED struct core *core, struct timer *timer)
{
    struct streams *streams = CONTAINER_OF(timer, struct streams, accept_timer);
    struct acceptor *acceptor;

    SLIST_FOREACH (acceptor, &streams->acceptors, entry)
        if (!acceptor->listener.access.closed)
            ev_io_start(streams->loop, &acceptor->watcher);
}

static void pause_accepting(struct acceptor *acceptor, const char *why)
{
    struct streams *streams = acceptor->streams;
    struct core *core = streams->core;

    ev_io_stop(streams->loop, &acceptor->watcher);
    timer_hasten(&core->timers, &streams->accept_timer, core->now_ns + ACCEPT_PAUSE_NS);
    if (streams->warned_ns != 0 && core->now_ns - streams->warned_ns < WARN_EVERY_NS)
        return;
    streams->warned_ns = core->now_ns;
    log_warning("%s: new connections wait until one of the %zu open ones closes: %s",
                acceptor->listener.spec.endpoint, core->stream_count, why);
}

static void accept_batch(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct acceptor *acceptor = CONTAINER_OF(watcher, struct acceptor, watcher);
    const size_t limit = connection_limit(acceptor);
    const int on = 1;

    for (int i = 0; i < BATCH; i++) {
        if (acceptor->streams->core->stream_count >= limit) {
            pause_accepting(acceptor, "the limit on open files is near");
            return;
        }
        int fd = accept4(watcher->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && errno == ECONNABORTED)
            continue;
        if (fd < 0) {
            if (errno != EAGAIN && errno != EINTR)
                pause_accepting(acceptor, strerror(errno));
            return;
        }
        /* Answers are batched by turns already. If this fails they are only slower. */
        if (acceptor->listener.spec.tcp)
            (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
        stream_create(acceptor->streams, &acceptor->listener, fd);
    }
}

static void take_hangups(UNUSED struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct epoll_event hangups[BATCH];
    int count = epoll_wait(watcher->fd, hangups, BATCH, 0); /* -1 only for a signal */

    for (int i = 0; i < count; i++)
        stream_close(hangups[i].data.ptr);
}

struct streams *streams_create(struct core *core, struct ev_loop *loop)
{
    int hangup_fd = epoll_create1(EPOLL_CLOEXEC);

    if (hangup_fd < 0)
        return NULL;
    struct streams *streams = xcalloc(1, sizeof(*streams));
    streams->core = core;
    streams->loop = loop;
    streams->accept_timer.fire = resume_accepting;
    TAILQ_INIT(&streams->all);
    TAILQ_INIT(&streams->dirty);
    TAILQ_INIT(&streams->deferred);
    streams->hangup_fd = hangup_fd;
    ev_io_init(&streams->hangup_watcher, take_hangups, hangup_fd, EV_READ);
    ev_io_start(loop, &streams->hangup_watcher);
    return streams;
}

static void stop_accepting(struct acceptor *acceptor)
{
    ev_io_stop(acceptor->streams->loop, &acceptor->watcher);
    fd_close(&acceptor->watcher.fd);
}

static void acceptor_destroy(struct acceptor *acceptor)
{
    SLIST_REMOVE(&acceptor->streams->acceptors, acceptor, acceptor, entry);
    stop_accepting(acceptor);
    listener_release(&acceptor->listener);
    free(acceptor);
}

void streams_destroy(struct streams **streamsp)
{
    struct streams *streams = *streamsp;
    struct stream *stream;

    if (streams == NULL)
        return;
    *streamsp = NULL;
    TAILQ_FOREACH (stream, &streams->all, entry)
        stream_close(stream);
    streams_flush(streams);
    while (!SLIST_EMPTY(&streams->acceptors))
        acceptor_destroy(SLIST_FIRST(&streams->acceptors));
    timer_stop(&streams->core->timers, &streams->accept_timer);
    ev_io_stop(streams->loop, &streams->hangup_watcher);
    fd_close(&streams->hangup_fd);
    free(streams);
}

struct listener *streams_listen(struct streams *streams, const struct listener_spec *spec,
                                struct span body, int fd)
{
    struct acceptor *acceptor = xcalloc(1, sizeof(*acceptor));

    listener_init(&acceptor->listener, spec, body);
    acceptor->streams = streams;
    SLIST_INSERT_HEAD(&streams->acceptors, acceptor, entry);
    ev_io_init(&acceptor->watcher, accept_batch, fd, EV_READ);
    ev_io_start(streams->loop, &acceptor->watcher);
    return &acceptor->listener;
}

bool streams_retire(struct listener *listener)
{
    struct acceptor *acceptor = CONTAINER_OF(listener, struct acceptor, listener);
    struct stream *stream;
    bool is_used = false;

    stop_accepting(acceptor);
    TAILQ_FOREACH (stream, &acceptor->streams->all, entry) {
        if (stream->listener != listener)
            continue;
        is_used = true;
        if (stream->state != STREAM_OPEN || stream->unparsed ||
            stream->connection.request_count > 0)
            continue;
        if (stream->in.size > 0)
            stream_give_up_input(stream, MW_UNAVAILABLE, REMOVED_REFUSAL);
        else
            stream_discard_input(stream);
    }
    if (!is_used)
        acceptor_destroy(acceptor);
    return !is_used;
}

void streams_review(struct streams *streams, const struct listener *listener)
{
    struct stream *stream;

    TAILQ_FOREACH (stream, &streams->all, entry)
        if (stream->listener == listener)
            stream_mark_dirty(stream);
}

/* Memory times the time that it has been held: a large message that passes through costs less than
 * a smaller one that its peer leaves lying. */
static double burden_of(const struct stream *stream)
{
    const int64_t held_ns = stream->connection.core->now_ns - stream->holding_ns;

    return (double)stream->counted_bytes * (double)(held_ns + MILLISECOND);
}

/* Each connection is within its own limits, but there may be thousands. The greediest pays. */
static void shed_greediest(struct streams *streams, size_t budget)
{
    struct stream *greediest = TAILQ_FIRST(&streams->all);
    struct stream *stream;

    TAILQ_FOREACH (stream, &streams->all, entry)
        if (burden_of(stream) > burden_of(greediest))
            greediest = stream;
    log_warning("%s: dropping a connection that holds %s; all together may hold %s",
                greediest->listener->spec.endpoint, text_size(greediest->counted_bytes).text,
                text_size(budget).text);
    if (greediest->in.size > greediest->counted_bytes / 2)
        stream_give_up_input(greediest, MW_OVERLOADED,
                             "too many large messages are arriving at once");
    else
        stream_close(greediest);
}

void streams_flush(struct streams *streams)
{
    const struct router_settings *settings = &streams->core->settings;
    const size_t budget = MAX(settings->router_memory / 4, 2 * settings->max_message + 8 * MIB);
    struct stream *stream;

    streams_take_deferred(streams);
    while ((stream = TAILQ_FIRST(&streams->dirty)) != NULL) {
        TAILQ_REMOVE(&streams->dirty, stream, dirty_entry);
        stream_flush(stream);
    }
    streams->flushed_effort = streams->core->effort;
    if (!TAILQ_EMPTY(&streams->deferred))
        stream_mark_dirty(TAILQ_FIRST(&streams->deferred)); /* so that the loop does not sleep */
    if (streams->buffered_bytes > budget && settings->router_memory > 0)
        shed_greediest(streams, budget);
}

/* Closing a TCP socket with unread input resets it, which throws away what is not yet sent. */
static bool kernel_has_unsent(const struct stream *stream)
{
    int bytes = 0;

    return stream->fd >= 0 && stream->listener->spec.tcp &&
           ioctl(stream->fd, SIOCOUTQNSD, &bytes) == 0 && bytes > 0;
}

bool streams_have_unsent(const struct streams *streams)
{
    const struct stream *stream;

    TAILQ_FOREACH (stream, &streams->all, entry)
        if (output_size(&stream->out) > 0 || kernel_has_unsent(stream))
            return true;
    return false;
}
