/* log.c: queue log lines until the sink takes them. Runs in every process of the server. Owns the
 * queue, under one lock; the static functions expect it to be held. */
#include "base/log.h"

#include <errno.h>
#include <ev.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/log_limit.h"
#include "base/log_line.h"
#include "base/log_sink.h"
#include "base/text.h"

enum {
    QUEUE_MAX = MIB,
    BATCH_BYTES = 32 * KIB,
    COLLECT_BATCH = 256,
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int least_level = LEVEL_INFO;
static struct log_sink sink = {SINK_PLAIN, STDERR_FILENO};
static struct log_limit limit;

static struct {
    char role[16];
    char pool[128];
    bool json;
} writer;

static struct {
    struct buf lines;
    uint64_t dropped;
    int64_t patience_ns;
    bool stalled; /* the sink was full at the last try */
} queue;

static struct {
    struct ev_loop *loop;
    pthread_t thread;
    ev_prepare before_sleep;
    ev_io room;
    ev_timer tallies;
} driver;

static void lock_for_fork(void)
{
    (void)pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    (void)pthread_mutex_unlock(&mutex);
}

/* The parent writes what it had queued. The child may close any descriptor and drop the loop. */
static void start_afresh_in_child(void)
{
    buf_clear(&queue.lines);
    queue.dropped = 0;
    queue.stalled = false;
    if (limit.tallies > 0)
        memset(&limit, 0, sizeof(limit));
    driver.loop = NULL;
    log_sink_release(&sink);
    unlock();
}

static void watch_forks(void)
{
    (void)pthread_atfork(lock_for_fork, unlock, start_afresh_in_child);
}

static void lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    (void)pthread_once(&once, watch_forks);
    (void)pthread_mutex_lock(&mutex);
}

static void count_dropped(struct span lines)
{
    for (size_t i = 0; i < lines.size; i++)
        queue.dropped += lines.data[i] == '\n';
}

/* Keeps the one line that was added after `before`, if there is room for it. */
static void keep_or_drop(size_t before)
{
    if (!queue.lines.failed && queue.lines.size <= QUEUE_MAX)
        return;
    buf_truncate(&queue.lines, before);
    queue.lines.failed = false;
    queue.dropped++;
}

static void enqueue(struct log_line line)
{
    size_t before = queue.lines.size;

    line.wall_ns = clock_wall_ns();
    line.role = writer.role[0] != '\0' ? writer.role : "mwpool";
    line.pool = writer.pool;
    line.pid = getpid();
    log_line_format(&queue.lines, &line, writer.json);
    keep_or_drop(before);
}

static void report_dropped(void)
{
    char text[100];

    (void)snprintf(text, sizeof(text), "dropped %" PRIu64 " log lines that could not be written",
                   queue.dropped);
    queue.dropped = 0;
    enqueue((struct log_line){.level = LEVEL_WARNING, .message = span_of(text)});
}

static void report_suppressed(int64_t now_ns)
{
    struct log_tally tally;
    char text[sizeof(tally.sample) + 64];

    while (log_limit_take_tally(&limit, now_ns, &tally)) {
        (void)snprintf(text, sizeof(text), "suppressed %" PRIu64 " more like this: %s", tally.count,
                       tally.sample);
        enqueue((struct log_line){.level = tally.level, .message = span_of(text)});
    }
}

/* Writes until the queue is empty, or the sink is full and the deadline has passed. */
static void drain(int64_t deadline_ns)
{
    while (queue.lines.size > 0) {
        ssize_t written = log_sink_write(sink, buf_span(&queue.lines));

        queue.stalled = written < 0 && (errno == EAGAIN || errno == EINTR);
        if (written > 0) {
            buf_consume(&queue.lines, (size_t)written);
            if (queue.dropped > 0 && queue.lines.size < QUEUE_MAX / 2)
                report_dropped();
        } else if (!queue.stalled) {
            count_dropped(buf_span(&queue.lines));
            buf_clear(&queue.lines);
        } else if (!fd_wait(sink.fd, POLLOUT, deadline_ns)) {
            return;
        }
    }
}

static void write_or_batch(bool urgent)
{
    bool driven = driver.loop != NULL && pthread_equal(driver.thread, pthread_self()) != 0;

    /* Patience that has run out once is not spent again until the sink has moved. */
    if (!driven || urgent || (queue.lines.size >= BATCH_BYTES && !queue.stalled))
        drain(queue.stalled ? 0 : clock_now_ns() + queue.patience_ns);
}

/* The log's watchers hold no reference, so that a loop with nothing else to do still returns. */
static void watch_room(bool wanted)
{
    if (wanted && !ev_is_active(&driver.room)) {
        ev_io_set(&driver.room, sink.fd, EV_WRITE);
        ev_io_start(driver.loop, &driver.room);
        ev_unref(driver.loop);
    } else if (!wanted && ev_is_active(&driver.room)) {
        ev_ref(driver.loop);
        ev_io_stop(driver.loop, &driver.room);
    }
}

static void watch_tallies(bool wanted)
{
    if (wanted && !ev_is_active(&driver.tallies)) {
        ev_timer_again(driver.loop, &driver.tallies);
        ev_unref(driver.loop);
    } else if (!wanted && ev_is_active(&driver.tallies)) {
        ev_ref(driver.loop);
        ev_timer_stop(driver.loop, &driver.tallies);
    }
}

static void before_sleep(struct ev_loop *loop, UNUSED ev_prepare *watcher, UNUSED int events)
{
    lock();
    if (loop == driver.loop) {
        if (limit.tallies > 0)
            report_suppressed(clock_now_ns());
        if (!queue.stalled)
            drain(0);
        watch_room(queue.lines.size > 0);
        watch_tallies(limit.tallies > 0);
    }
    unlock();
}

static void on_room(UNUSED struct ev_loop *loop, UNUSED ev_io *watcher, UNUSED int events)
{
    lock();
    drain(0);
    unlock();
}

/* Waking the loop is enough: before_sleep follows. */
static void on_tallies_due(UNUSED struct ev_loop *loop, UNUSED ev_timer *watcher, UNUSED int events)
{
}

void log_attach(struct ev_loop *loop)
{
    lock();
    if (driver.loop != NULL) {
        watch_room(false);
        watch_tallies(false);
        ev_ref(driver.loop);
        ev_prepare_stop(driver.loop, &driver.before_sleep);
        drain(0);
    }
    driver.loop = loop;
    driver.thread = pthread_self();
    if (loop != NULL) {
        ev_init(&driver.room, on_room);
        ev_timer_init(&driver.tallies, on_tallies_due, 0, 0.5);
        ev_prepare_init(&driver.before_sleep, before_sleep);
        ev_set_priority(&driver.before_sleep, EV_MINPRI); /* after others that may log */
        ev_prepare_start(loop, &driver.before_sleep);
        ev_unref(loop);
    }
    unlock();
}

static void replace_sink(struct log_sink next, int patience_ms)
{
    lock();
    if (driver.loop != NULL)
        watch_room(false);
    log_sink_release(&sink);
    sink = next;
    queue.patience_ns = patience_ms * MILLISECOND;
    queue.stalled = false;
    unlock();
}

void log_open_stderr(void)
{
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGTTOU, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    replace_sink(log_sink_open(STDERR_FILENO), 0);
}

void log_open_relay(int fd, int patience_ms)
{
    replace_sink((struct log_sink){SINK_RELAY, fd}, patience_ms);
}

void log_identify(const char *role, const char *pool)
{
    lock();
    text_copy(writer.role, sizeof(writer.role), span_of(role));
    text_copy(writer.pool, sizeof(writer.pool), span_of(pool != NULL ? pool : ""));
    unlock();
}

void log_set_style(struct log_style style)
{
    lock();
    least_level = style.level;
    writer.json = style.json;
    unlock();
}

bool log_wants(enum log_level level)
{
    return (int)level >= atomic_load_explicit(&least_level, memory_order_relaxed);
}

/* Users' code can write to the relay too, so a packet may be anything. */
static void take_packet(struct span packet)
{
    size_t before = queue.lines.size;

    if (before + packet.size > QUEUE_MAX) {
        count_dropped(packet);
        return;
    }
    text_escape_lines(&queue.lines, packet);
    if (packet.data[packet.size - 1] != '\n')
        buf_append(&queue.lines, "\n", 1);
    keep_or_drop(before);
}

void log_collect(int fd)
{
    char packet[LOG_LINE_MAX];

    lock();
    for (int i = 0; i < COLLECT_BATCH; i++) {
        ssize_t size = recv(fd, packet, sizeof(packet), MSG_DONTWAIT);

        if (size <= 0)
            break;
        take_packet((struct span){packet, (size_t)size});
        write_or_batch(false);
    }
    unlock();
}

void log_flush(int64_t deadline_ns)
{
    lock();
    report_suppressed(NEVER);
    drain(deadline_ns);
    unlock();
}

/* A message that does not fit ends in dots. */
PRINTF_LIKE(2, 0)
static struct span format_message(char text[LOG_MESSAGE_MAX], const char *format, va_list args)
{
    int length = vsnprintf(text, LOG_MESSAGE_MAX, format, args);

    if (length < 0)
        return span_of(format);
    if (length < LOG_MESSAGE_MAX)
        return (struct span){text, (size_t)length};

    size_t kept = text_prefix((struct span){text, LOG_MESSAGE_MAX - 1}, LOG_MESSAGE_MAX - 8).size;
    memset(text + kept, '.', 3);
    return (struct span){text, kept + 3};
}

/* Fills in the line's message. */
PRINTF_LIKE(3, 0)
static void write_line(struct log_line line, bool limited, const char *format, va_list args)
{
    const int saved = errno;
    char text[LOG_MESSAGE_MAX];

    if (!log_wants(line.level))
        return;
    line.message = format_message(text, format, args);

    lock();
    int64_t now_ns = clock_now_ns();
    report_suppressed(now_ns);
    if (!limited || log_limit_admit(&limit, &line, now_ns))
        enqueue(line);
    write_or_batch(line.level >= LEVEL_WARNING);
    unlock();
    errno = saved;
}

void log_write(enum log_level level, const struct log_field *fields, size_t field_count,
               const char *format, ...)
{
    const uintptr_t site = (uintptr_t)__builtin_return_address(0);
    va_list args;

    va_start(args, format);
    write_line(
        (struct log_line){
            .site = site, .level = level, .fields = fields, .field_count = field_count},
        level >= LEVEL_WARNING, format, args);
    va_end(args);
}

void log_routine(const char *format, ...)
{
    const uintptr_t site = (uintptr_t)__builtin_return_address(0);
    va_list args;

    va_start(args, format);
    write_line((struct log_line){.site = site, .level = LEVEL_INFO}, true, format, args);
    va_end(args);
}
