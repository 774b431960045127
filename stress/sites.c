/* sites.c: set up the sites, and follow their gateways to their ends. */
#include "sites.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/paths.h"
#include "descendants.h"
#include "faults.h"
#include "run.h"
#include "setup.h"
#include "stats.h"

#define BOOT_TIMEOUT (30 * SECOND) /* an interpreter is slower to start than a module */

extern const char site_app[]; /* site_app.py, as the build embeds it */

static const struct site_plan {
    const char *pool, *application, *endpoint, *gateway_role;
    int threads;
} plans[SITE_COUNT] = {
    [SITE_WSGI] = {"default", "site_app:wsgi", "http://127.0.0.1:0", "worker mwpool.gateway #", 1},
    [SITE_THREADS] = {"threads", "site_app:wsgi", "unix:site.sock", "worker mwpool.gateway-2 #", 4},
    [SITE_ASGI] = {"asgi", "site_app:asgi", "http://127.0.0.1:0", "worker mwpool.gateway-3 #", 1},
};

struct site sites[SITE_COUNT];

static void write_application(void)
{
    char *path = paths_join(setup.folder, "site_app.py"), *module = paths_module("stress");
    FILE *file = fopen(path, "we");

    if (file == NULL || fputs(site_app, file) < 0 || fclose(file) != 0 ||
        setenv("MWPOOL_STRESS_MODULE", module, 1) < 0)
        run_abort(STATUS_USAGE, "cannot write %s: %s", path, strerror(errno));
    free(path);
    free(module);
}

static void choose_endpoint(struct site *site, const char *text)
{
    struct endpoint_addresses addresses;
    struct endpoint_text why;

    site->endpoint = setup_endpoint(text);
    if (!endpoint_resolve(&site->endpoint, &addresses, &why))
        run_abort(STATUS_USAGE, "%s", why.text);
    site->target.address = addresses.items[0];
}

/* Each pool keeps the module, which records its workers in the witness, but serves none of it. */
static json_t *pool_settings(const struct site_plan *plan, json_t *usual)
{
    const int workers = MAX(2, ((int)run.options.workers + SITE_COUNT - 1) / SITE_COUNT);
    json_t *pool = json_copy(usual);

    json_object_del(pool, "methods");
    json_object_update_new(
        pool, json_pack("{ss si si sf sf s[s]}", "web", plan->application, "threads", plan->threads,
                        "workers", workers, "boot_timeout", clock_seconds(BOOT_TIMEOUT),
                        "queue_timeout", clock_seconds(run.queue_timeout_ns), "serve", "*.http"));
    return pool;
}

void sites_configure(json_t *server, json_t *pool)
{
    json_t *pools = json_object();

    if (setup.edition == 1)
        write_application();
    for (int i = 0; i < SITE_COUNT; i++) {
        if (setup.edition == 1)
            choose_endpoint(&sites[i], plans[i].endpoint);
        json_object_set_new(pools, plans[i].pool, pool_settings(&plans[i], pool));
        json_array_append_new(json_object_get(server, "listen"),
                              json_pack("{ss ss}", "endpoint",
                                        endpoint_format(&sites[i].endpoint).text, "web",
                                        plans[i].pool));
    }
    json_object_update(pool, json_object_get(pools, "default"));
    json_object_del(pool, "methods");
    json_object_update_missing(json_object_get(server, "pools"), pools);
    json_decref(pools);
}

static void on_gateway_end(struct ev_loop *loop, ev_io *watcher, int events UNUSED)
{
    ev_io_stop(loop, watcher);
    close(watcher->fd);
    run_read_clock();
    CONTAINER_OF(watcher, struct site, gateway_end)->outage_ns = run.now_ns;
}

/* A pidfd; -1 if it has none, or one that is about to end. */
static int open_gateway(const struct site *site)
{
    if (site->outage_ns == NEVER)
        return -1;
    return descendants_open(descendants_find(plans[site - sites].gateway_role));
}

static void await_end(struct site *site, int pidfd, bool was_killed)
{
    site->outage_ns = NEVER;
    site->was_killed = was_killed;
    ev_io_init(&site->gateway_end, on_gateway_end, pidfd, EV_READ);
    ev_io_start(run.loop, &site->gateway_end);
}

bool sites_kill_gateway(struct site *site)
{
    int pidfd = open_gateway(site);

    if (!descendants_signal(pidfd, SIGKILL)) {
        fd_close(&pidfd);
        return false;
    }
    stats_add_marked_fault("KILL gateway");
    await_end(site, pidfd, true);
    return true;
}

/* The gateways go with it, once they have answered those who wait. */
bool sites_signal_router(int signal_number)
{
    int pidfds[SITE_COUNT];
    bool has_all = true;

    for (int i = 0; i < SITE_COUNT; i++) {
        pidfds[i] = open_gateway(&sites[i]);
        has_all &= pidfds[i] >= 0;
    }

    const bool is_sent = has_all && faults_signal_router(signal_number);
    for (int i = 0; i < SITE_COUNT; i++) {
        if (is_sent)
            await_end(&sites[i], pidfds[i], false);
        else
            fd_close(&pidfds[i]);
    }
    return is_sent;
}
