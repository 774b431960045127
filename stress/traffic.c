/* traffic.c: decide when each lane sends: as answers make room, or on a fixed schedule. */
#include "traffic.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "figures.h"
#include "judge.h"
#include "mix.h"
#include "scenario.h"
#include "setup.h"

enum {
    ZEROMQ_AMONG_FIRST = 1024 /* lanes; each costs libzmq two descriptors and much memory */
};

static struct lane *lanes;
static uint32_t lane_count, connected_count;
static TAILQ_HEAD(, lane) awake = TAILQ_HEAD_INITIALIZER(awake);
static uint32_t awake_count;
static uint64_t losses;
static struct target targets[LISTENER_COUNT];
static ev_io pacer;

void traffic_wake(struct lane *lane)
{
    if (lane->awake)
        return;
    lane->awake = true;
    TAILQ_INSERT_TAIL(&awake, lane, link);
    awake_count++;
}

static void lane_connect(struct lane *lane)
{
    if (lane->transport->open(lane)) {
        lane->connected = true;
        lane->proven_ns = clock_now_ns();
        lane->heard_ns = NEVER;
        figures.connections = MAX(figures.connections, connected_count + 1);
        connected_count++;
        traffic_wake(lane);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) {
        run_abort(STATUS_USAGE, "cannot hold %u connections: %s", lane_count, strerror(errno));
    } else {
        losses++;
    }
}

static void lane_disconnect(struct lane *lane)
{
    if (!lane->connected)
        return;
    lane->transport->close(lane);
    lane->connected = lane->deaf = lane->ending = false;
    connected_count--;
}

void traffic_lose(struct lane *lane)
{
    ledger_cut_off(lane);
    lane_disconnect(lane);
    losses++;
}

uint64_t traffic_losses(void)
{
    return losses;
}

void traffic_hang_up(struct lane *lane)
{
    ledger_abandon(lane);
    lane_disconnect(lane);
}

void traffic_lose_zeromq(void)
{
    for (uint32_t i = 0; i < lane_count; i++) {
        if (lanes[i].transport == &transport_zeromq)
            traffic_lose(&lanes[i]);
    }
}

static void aim(struct target *target, const struct endpoint *endpoint)
{
    struct endpoint_addresses addresses;
    struct endpoint_text why;

    if (!endpoint_resolve(endpoint, &addresses, &why))
        run_abort(STATUS_NO_SERVER, "%s", why.text);
    *target = (struct target){*endpoint, addresses.items[0]};
}

void traffic_aim(const struct target *target)
{
    targets[0] = *target;
}

static const struct target *target_for(uint32_t index)
{
    static const enum listener turns[] = {LISTENER_UNIX, LISTENER_ZMQ_IPC, LISTENER_TCP,
                                          LISTENER_UNIX, LISTENER_ZMQ_TCP, LISTENER_TCP};

    if (run.witness == NULL)
        return &targets[0];
    if (index >= ZEROMQ_AMONG_FIRST)
        return &targets[index % 2 ? LISTENER_UNIX : LISTENER_TCP];
    return &targets[turns[index % COUNT_OF(turns)]];
}

static void make_lanes(void)
{
    const struct options *options = &run.options;

    for (int i = 0; run.witness != NULL && i < LISTENER_COUNT; i++)
        aim(&targets[i], &setup.endpoints[i]);
    lane_count = options->connections;
    lanes = xcalloc(lane_count, sizeof(*lanes));
    for (uint32_t i = 0; i < lane_count; i++) {
        struct lane *lane = &lanes[i];

        TAILQ_INIT(&lane->open);
        lane->window = (options->concurrency + i) / lane_count;
        lane->target = target_for(i);
        lane->transport =
            endpoint_is_zmq(&lane->target->endpoint) ? &transport_zeromq : &transport_stream;
        if (run.witness != NULL && i == 3)
            lane->transport = &transport_library;
    }
}

static void on_pacer(struct ev_loop *loop UNUSED, ev_io *watcher, int events UNUSED)
{
    uint64_t expiries;

    if (read(watcher->fd, &expiries, sizeof(expiries)) < 0 && errno != EAGAIN)
        run_abort(STATUS_USAGE, "cannot read a timer: %s", strerror(errno));
}

/* libev's timers are up to a millisecond late, which would be counted as the server's latency. */
static void set_pacer(int64_t due_ns)
{
    const struct itimerspec when = {.it_value = {due_ns / SECOND, due_ns % SECOND}};

    if (!ev_is_active(&pacer)) {
        const int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);

        if (fd < 0)
            run_abort(STATUS_USAGE, "cannot make a timer: %s", strerror(errno));
        ev_io_init(&pacer, on_pacer, fd, EV_READ);
        ev_io_start(run.loop, &pacer);
    }
    if (timerfd_settime(pacer.fd, TFD_TIMER_ABSTIME, &when, NULL) < 0)
        run_abort(STATUS_USAGE, "cannot set a timer: %s", strerror(errno));
}

void traffic_open(void)
{
    if (lanes == NULL)
        make_lanes();
    for (uint32_t i = 0; i < lane_count; i++)
        lane_connect(&lanes[i]);
    run_read_clock();
}

void traffic_close(void)
{
    for (uint32_t i = 0; i < lane_count; i++)
        traffic_lose(&lanes[i]);
}

static bool may_send(const struct lane *lane)
{
    return lane->connected && !lane->ending && lane->open_count < lane->window && run.sending &&
           (run.options.requests == 0 || figures.sent < run.options.requests);
}

static void send_one(struct lane *lane, int64_t intended_ns)
{
    struct order order = {0};

    if (run.options.scenario->choose != NULL)
        run.options.scenario->choose(&order, lane);
    else
        mix_ordinary(&order);
    lane->transport->send(lane, ledger_open(lane, &order, intended_ns));
}

static int64_t next_due_ns(void)
{
    return run.started_ns + (int64_t)((double)figures.sent / run.options.rate * (double)SECOND);
}

/* A request that finds no room keeps its intended time, so a stall is never left unmeasured. */
static void send_due(void)
{
    static uint32_t turn;

    for (uint32_t refusals = 0; next_due_ns() <= run.now_ns;) {
        struct lane *lane = &lanes[turn++ % lane_count];

        if (may_send(lane)) {
            send_one(lane, next_due_ns());
            traffic_wake(lane);
            refusals = 0;
        } else if (++refusals == lane_count) {
            return;
        }
    }
    set_pacer(next_due_ns());
}

uint64_t traffic_unsent(void)
{
    const double due = clock_seconds(run.now_ns - run.started_ns) * run.options.rate;

    return due > (double)figures.sent && run.options.requests == 0 ? (uint64_t)due - figures.sent
                                                                   : 0;
}

bool traffic_pump(void)
{
    if (run.options.rate > 0 && run.sending)
        send_due();
    for (uint32_t left = awake_count; left > 0; left--) {
        struct lane *lane = TAILQ_FIRST(&awake);

        TAILQ_REMOVE(&awake, lane, link);
        lane->awake = false;
        awake_count--;
        run_read_clock();
        while (run.options.rate == 0 && may_send(lane))
            send_one(lane, run.now_ns);
        if (lane->connected)
            lane->transport->flush(lane);
    }
    return awake_count > 0;
}

void traffic_tick(void)
{
    for (uint32_t i = 0; i < lane_count; i++) {
        ledger_sweep(&lanes[i]);
        if (!lanes[i].connected && run.sending && run.stop_ns == NEVER)
            lane_connect(&lanes[i]);
    }
}

bool traffic_has_ended(void)
{
    const struct entry *entry;

    for (uint32_t i = 0; i < lane_count; i++) {
        TAILQ_FOREACH (entry, &lanes[i].open, link) {
            if (lanes[i].transport != &transport_zeromq ||
                (judge_has_run(entry) && !run.stop_killed))
                return false;
        }
    }
    return true;
}

void traffic_calm(void)
{
    for (uint32_t i = 0; i < lane_count; i++) {
        if (lanes[i].deaf)
            lanes[i].reading_ns = run.now_ns;
        lanes[i].deaf = false;
        traffic_wake(&lanes[i]);
    }
}

struct lane *traffic_any_lane(void)
{
    return &lanes[dice_roll(&run.event_dice, lane_count)];
}

void traffic_cancel_any(void)
{
    struct lane *lane = traffic_any_lane();
    struct entry *entry, *newest = NULL;

    TAILQ_FOREACH (entry, &lane->open, link) {
        if (entry->order.method->nature == NATURE_ORDINARY)
            newest = entry;
    }
    if (newest == NULL || lane->ending)
        return;
    newest->cancelled = true;
    lane->transport->cancel(lane, newest);
    traffic_wake(lane);
}
