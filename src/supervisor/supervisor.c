/* supervisor.c: the supervisor's start, loop and end. */
#include "supervisor/supervisor.h"

#include <argz.h>
#include <errno.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/title.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/heir.h"
#include "supervisor/children/pool.h"
#include "supervisor/children/router_child.h"
#include "supervisor/children/scratch.h"
#include "supervisor/children/sweep.h"
#include "supervisor/listeners.h"
#include "supervisor/notify.h"
#include "supervisor/own_files.h"
#include "supervisor/owner.h"
#include "supervisor/process.h"
#include "supervisor/reload/file_watch.h"
#include "supervisor/reload/rollout.h"
#include "supervisor/state_dir.h"
#include "supervisor/stop.h"
#include "supervisor/watchdog/watchdog.h"

/* For each of the cleanups that follow the loop. */
#define CLEANUP_LIMIT_NS SECOND

struct supervisor supervisor;

static struct {
    int signal_fd;
    int relay_fd;
    ev_io signals;
    ev_io relay;
    ev_prepare before_sleep;
    bool signalled;
} own = {.signal_fd = -1, .relay_fd = -1};

/* TTIN and TTOU, as gunicorn has them. */
static void scale_sites(int step)
{
    struct pool *pool;

    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        if (supervisor.phase != PHASE_SERVING || pool->serving == NULL ||
            pool->serving->config->web == NULL)
            continue;

        const uint32_t count =
            (uint32_t)CLAMP((int)pool->serving->seat_count + step, 1, CONFIG_WORKERS_MAX);
        pool_scale(pool, (struct worker_range){count, count});
    }
}

/* Unlike a stop at once, this lets idle workers close, and so run their exit hooks. */
static void waive_draining(void)
{
    log_info("SIGQUIT sets shutdown_timeout to 0");
    supervisor.config->has_shutdown_timeout = true;
    supervisor.config->shutdown_timeout_ns = 0;
}

static void take_signal(uint32_t number)
{
    if (number == SIGCHLD) {
        log_collect(own.relay_fd); /* a child's last lines come before the line about its exit */
        sweep_reap();
    } else if (number == SIGCONT) {
        watchdog_continued();
    } else if (owner_pid() != 0) {
        owner_take_signal((int)number);
    } else if (number == SIGHUP && !supervisor.checking) {
        rollout_reload(0);
    } else if (number == SIGUSR1) {
        (void)own_files_open_log(); /* a gateway follows its access log by itself */
    } else if (number == SIGUSR2) {
        log_warning("SIGUSR2 does nothing; SIGHUP loads new code and drops no request");
    } else if (number == SIGTTIN || number == SIGTTOU) {
        scale_sites(number == SIGTTIN ? 1 : -1);
    } else if (own.signalled) {
        stop_at_once();
    } else {
        own.signalled = true;
        if (number == SIGQUIT)
            waive_draining();
        stop_begin(supervisor.checking ? 1 : 0);
    }
}

static void on_signals(struct ev_loop *loop UNUSED, ev_io *io, int events UNUSED)
{
    struct signalfd_siginfo infos[8];
    ssize_t size = read(io->fd, infos, sizeof(infos));

    for (ssize_t i = 0; i < size / (ssize_t)sizeof(infos[0]); i++)
        take_signal(infos[i].ssi_signo);
}

static void on_relay(struct ev_loop *loop UNUSED, ev_io *io, int events UNUSED)
{
    log_collect(io->fd);
}

/* To have woken is enough: the rest happens before the loop sleeps again. */
static void on_wake(void *owner UNUSED)
{
}

bool supervisor_time_has_come(int64_t due_ns)
{
    if (clock_now_ns() >= due_ns)
        return true;
    alarm_hasten(&supervisor.wake, due_ns);
    return false;
}

static void before_sleep(struct ev_loop *loop, ev_prepare *prepare UNUSED, int events UNUSED)
{
    router_reconcile();
    rollout_advance();
    for (struct pool *pool = TAILQ_FIRST(&supervisor.pools), *next; pool != NULL; pool = next) {
        next = TAILQ_NEXT(pool, entry);
        pool_reconcile(pool);
    }
    stop_advance();
    notify_status();
    if (supervisor.phase == PHASE_DONE)
        ev_break(loop, EVBREAK_ALL);
}

static void on_incident(enum incident_kind kind, struct span summary)
{
    struct incident_counts *counts = &supervisor.incident_counts;

    counts->wedged += kind == INCIDENT_WEDGED;
    counts->crashed += kind == INCIDENT_CRASHED;
    counts->boot_failed += kind == INCIDENT_BOOT_FAILED;
    counts->close_hung += kind == INCIDENT_CLOSE_HUNG;
    counts->timeout += kind == INCIDENT_TIMEOUT;
    router_send_settings();
    router_fire(INCIDENT_TAG, summary);
}

/* The control socket is made after the change of user, so that it proves the folder usable. */
static bool claim_addresses(const struct config *config)
{
    if (!state_dir_lock(config) || !listeners_open(config) || !own_files_open() ||
        !process_drop_privileges(&config->user) || !listeners_open_control(config->state_dir))
        return false;
    if (config->has_site_folder)
        state_dir_link_site(config);
    listeners_report();
    return true;
}

static bool prepare(void)
{
    int relay[2];

    own.signal_fd = process_prepare();
    if (own.signal_fd < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, relay) < 0) {
        log_error("cannot start: %s", strerror(errno));
        return false;
    }
    own.relay_fd = relay[0];
    supervisor.log_fd = relay[1];
    supervisor.loop = ev_loop_new(EVFLAG_NOENV | EVFLAG_NOSIGMASK);
    if (supervisor.loop == NULL) {
        log_error("cannot start an event loop: %s", strerror(errno));
        return false;
    }
    if (owner_pid() != 0 && !owner_watch()) {
        log_error("cannot watch the process that started this server: %s", strerror(errno));
        return false;
    }
    if (supervisor.config->state_dir == NULL)
        return true;
    if (supervisor.checking)
        return geteuid() != 0 || process_drop_privileges(&supervisor.config->user);
    return claim_addresses(supervisor.config) && (!supervisor.options.watch || file_watch_start());
}

static void start_watchers(struct ev_loop *loop)
{
    ev_io_init(&own.signals, on_signals, own.signal_fd, EV_READ);
    ev_io_start(loop, &own.signals);
    ev_io_init(&own.relay, on_relay, own.relay_fd, EV_READ);
    ev_io_start(loop, &own.relay);
    /* Ahead of the log's own, which writes the lines that this one makes. */
    ev_prepare_init(&own.before_sleep, before_sleep);
    ev_set_priority(&own.before_sleep, EV_MAXPRI);
    ev_prepare_start(loop, &own.before_sleep);
    alarm_init(&supervisor.wake, loop, on_wake, NULL);
    log_attach(loop);
}

/* For the incidents and the log. An executor's are kept nowhere, and its owner is waiting. */
static int64_t saving_limit_ns(void)
{
    return owner_pid() != 0 ? 0 : CLEANUP_LIMIT_NS;
}

static void run(void)
{
    static const struct incident_hooks hooks = {exit_captured, on_incident, router_reply};
    const struct span warnings = supervisor.options.warnings;
    const char *state_dir = supervisor.checking ? NULL : supervisor.config->state_dir;

    for (const char *line = NULL; (line = argz_next(warnings.data, warnings.size, line)) != NULL;)
        log_warning("%s", line);
    heir_start();
    start_watchers(supervisor.loop);
    supervisor.incidents = incidents_create(supervisor.loop, state_dir, state_dir_fd(), &hooks);
    if (owner_pid() != 0)
        incidents_await_every_stack(supervisor.incidents, supervisor.config->pools[0].workers.max);
    scratch_start();
    sweep_start();
    watchdog_start();
    notify_start();
    rollout_boot();

    ev_run(supervisor.loop, 0);

    notify_finish();
    watchdog_stop();
    router_release();
    while (!TAILQ_EMPTY(&supervisor.pools))
        pool_destroy(TAILQ_FIRST(&supervisor.pools));
    incidents_flush(supervisor.incidents, clock_now_ns() + 2 * saving_limit_ns());
    sweep_finish(clock_now_ns() + CLEANUP_LIMIT_NS);
    scratch_finish(clock_now_ns() + CLEANUP_LIMIT_NS);
    incidents_destroy(&supervisor.incidents);
    heir_finish();
    log_collect(own.relay_fd);
    if (supervisor.exit_status == 0)
        log_info("stopped");
}

static void release(void)
{
    file_watch_finish();
    listeners_close();
    own_files_close();
    state_dir_release(); /* after the control socket has gone, or we might remove the next one */
    log_attach(NULL);
    log_flush(clock_now_ns() + saving_limit_ns());
    if (supervisor.loop != NULL)
        ev_loop_destroy(supervisor.loop);
    fd_close(&own.signal_fd);
    fd_close(&own.relay_fd);
    fd_close(&supervisor.log_fd);
    config_destroy(&supervisor.config);
}

static int supervise(struct config *config, struct log_style log_style)
{
    supervisor.config = config;
    supervisor.started_ns = clock_now_ns();
    supervisor.log_fd = -1;
    TAILQ_INIT(&supervisor.children);
    TAILQ_INIT(&supervisor.pools);
    log_open_stderr();
    log_identify("supervisor", NULL);
    log_set_style(log_style);

    if (prepare())
        run();
    else
        supervisor.exit_status = 1;
    release();
    return supervisor.exit_status;
}

int supervisor_serve(struct config *config, const struct supervisor_options *options)
{
    supervisor.options = *options;
    title_set("supervisor (%s)", config->state_dir);
    return supervise(config, config->log_style);
}

int supervisor_serve_owner(struct config *config)
{
    title_set("supervisor (executor of %d)", owner_pid());
    return supervise(config, config->log_style);
}

int supervisor_check(struct config *config)
{
    supervisor.checking = true;
    title_set("check");
    return supervise(config, (struct log_style){LEVEL_WARNING, config->log_style.json});
}
