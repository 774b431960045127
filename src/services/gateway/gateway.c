/* gateway.c: the module that serves an http:// listener. Runs in the one worker of its own pool,
 * and drives libmicrohttpd from that worker's loop. */
#include "services/gateway/gateway.h"

#include <errno.h>
#include <ev.h>
#include <stdio.h>
#include <sys/resource.h>

#include "services/gateway/connection.h"
#include "services/gateway/events.h"
#include "services/gateway/offload.h"
#include "services/gateway/settings.h"

#define SWEEP_SECONDS 0.25

enum {
    CONNECTIONS_MAX = 10000,
    SPARE_DESCRIPTORS = 64,
    CONNECTION_BYTES = 16 * 1024, /* bounds a head; libmicrohttpd clears it after each request */
};

struct gateway gateway;

static struct MHD_Daemon *server;
static struct ev_loop *main_loop;
static ev_io readable;
static ev_prepare before_poll;
static ev_idle stay_awake;
static ev_timer sweeper;
static char complaint[256]; /* libmicrohttpd's first, which explains a failure to start */

static void run(void)
{
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;

    gateway.run_is_due = false;
    MHD_run(server);
    if (MHD_get_timeout(server, &timeout_ms) == MHD_YES && timeout_ms == 0)
        gateway.run_is_due = true;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
    gateway.run_is_due = true;
}

/* Here one run sends the turn's answers and reads its new requests. */
static void on_before_poll(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    (void)watcher, (void)events;
    if (gateway.run_is_due)
        run();
    if (gateway.run_is_due || (gateway.draining && connections_are_idle()))
        ev_idle_start(loop, &stay_awake);
    else
        ev_idle_stop(loop, &stay_awake);
    if (connections_count() == 0)
        ev_timer_stop(loop, &sweeper);
    else if (!ev_is_active(&sweeper))
        ev_timer_again(loop, &sweeper);
}

static void on_stay_awake(struct ev_loop *loop, ev_idle *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
}

static void on_sweep(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
    connections_sweep();
    gateway.run_is_due = true; /* for its own timeouts */
}

/* What it says after the start is about clients' mistakes, which must not fill the log. */
__attribute__((format(printf, 2, 0))) static void on_complaint(void *context, const char *format,
                                                               va_list args)
{
    (void)context;
    if (server == NULL && complaint[0] != '\0')
        return;
    (void)vsnprintf(complaint, sizeof(complaint), format, args);
    complaint[strcspn(complaint, "\n")] = '\0';
    if (server != NULL)
        mw_log(NULL, MW_LOG_DEBUG, "%s", complaint);
}

/* A path is decoded after it has been split, so that %2F and %00 cannot change its meaning. */
static size_t leave_escaped(void *context, struct MHD_Connection *http, char *text)
{
    (void)context, (void)http;
    return strlen(text);
}

static size_t claim_descriptors(void)
{
    const rlim_t wanted = CONNECTIONS_MAX + SPARE_DESCRIPTORS;
    struct rlimit files = {0};

    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < wanted) {
        struct rlimit raised = {files.rlim_max < wanted ? files.rlim_max : wanted, files.rlim_max};

        if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
            files = raised;
    }
    if (files.rlim_cur >= wanted)
        return CONNECTIONS_MAX;
    return files.rlim_cur > (rlim_t)2 * SPARE_DESCRIPTORS ? files.rlim_cur - SPARE_DESCRIPTORS
                                                          : files.rlim_cur / 2;
}

static struct MHD_Daemon *start_server(void)
{
    const bool tls = settings.tls_key != NULL;
    char versions[] = "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1";
    struct MHD_OptionItem tls_options[] = {
        {tls ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, 0, settings.tls_key},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, settings.tls_certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, versions},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG;

    /* clang-format off */
    return MHD_start_daemon(flags | (tls ? MHD_USE_TLS : 0), 0, NULL, NULL,
        connection_on_request, NULL,
        MHD_OPTION_EXTERNAL_LOGGER, on_complaint, NULL,
        MHD_OPTION_LISTEN_SOCKET, mw_service_listener(),
        MHD_OPTION_NOTIFY_CONNECTION, connection_on_change, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, connection_on_completed, NULL,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)gateway.connection_limit,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)settings.send_timeout_seconds + 1,
        MHD_OPTION_STRICT_FOR_CLIENT, 1,
        MHD_OPTION_ARRAY, tls_options,
        MHD_OPTION_END);
    /* clang-format on */
}

static void start_watchers(void)
{
    int fd = MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;

    main_loop = mw_loop();
    ev_io_init(&readable, on_readable, fd, EV_READ);
    ev_io_start(main_loop, &readable);
    ev_prepare_init(&before_poll, on_before_poll);
    ev_prepare_start(main_loop, &before_poll);
    ev_idle_init(&stay_awake, on_stay_awake);
    ev_timer_init(&sweeper, on_sweep, 0, SWEEP_SECONDS);
    offload_open(main_loop);
}

static void *open_server(void *context)
{
    (void)context;
    gateway.connection_limit = claim_descriptors();
    if (mw_service_listener() < 0)
        return &gateway; /* `mwpool check` boots the code without listening */
    server = connections_open() ? start_server() : NULL;
    if (server == NULL) {
        mw_boot_error("cannot serve HTTP%s: %s",
                      settings.tls_key != NULL ? " with this tls_certificate and tls_key" : "",
                      complaint[0] != '\0' ? complaint : strerror(errno));
        connections_close();
        return NULL;
    }
    start_watchers();
    return &gateway;
}

static void begin_draining(void)
{
    if (gateway.draining || server == NULL)
        return;
    gateway.draining = gateway.run_is_due = true;
    MHD_quiesce_daemon(server); /* which also keeps it from closing the supervisor's socket */
    events_end_all();
}

/* Every call has been answered by now, so no connection stays suspended. */
static void close_server(void *handle, void *context)
{
    (void)handle, (void)context;
    if (server == NULL)
        return;
    begin_draining();
    offload_close();
    run();
    ev_io_stop(main_loop, &readable);
    ev_prepare_stop(main_loop, &before_poll);
    ev_idle_stop(main_loop, &stay_awake);
    ev_timer_stop(main_loop, &sweeper);
    MHD_stop_daemon(server);
    connections_close();
    server = NULL;
}

MW_MODULE(.resources = MW_RESOURCES({"http", open_server, close_server}), .load = settings_load,
          .draining = begin_draining, .drained = connections_are_idle);
