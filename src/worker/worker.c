/* worker.c: boot a worker, serve, and close it, by one path whether or not the boot succeeded. */
#include "worker/worker.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/allocator.h"
#include "base/log.h"
#include "base/proc.h"
#include "base/title.h"
#include "channel/evidence.h"
#include "worker/audit.h"
#include "worker/loop.h"
#include "worker/methods.h"
#include "worker/modules.h"
#include "worker/pool_settings.h"
#include "worker/preload.h"
#include "worker/process.h"
#include "worker/resources.h"
#include "worker/service_reports.h"
#include "worker/upkeep.h"
#include "worker/wait.h"

#define DRAIN_LOOK_NS (100 * MILLISECOND)

void spawn_release(struct spawn *spawn)
{
    fd_close(&spawn->link_fd);
    fd_close(&spawn->memory_fd);
    fd_close(&spawn->bell_fd);
    free(spawn->tmpdir);
    spawn->tmpdir = NULL;
}

/* How far a boot got. */
enum boot {
    BOOT_FAILED,
    BOOT_UNUSED, /* a spare that is stale, or was told to close */
    BOOT_AS_TEMPLATE,
    BOOT_READY,
};

static struct spawn_request request;
static bool dismissed;
static bool stale; /* it has not loaded what a new worker would */
static bool told_to_drain;
static struct loaded loaded;
static struct mw_host_traits traits;

static void hear(struct link_message *message)
{
    if (message == NULL || message->type == TO_CHILD_CLOSE) {
        dismissed = true;
    } else if (message->type == TO_TRIAL_CLOSE) {
        dismissed = stale = true;
    } else if (message->type == TO_SPARE_PROMOTE && request.spare &&
               LINK_HEAD_AS(message, struct promotion) != NULL) {
        request.index = LINK_HEAD_AS(message, struct promotion)->index;
        request.spare = false;
    } else if (message->type == TO_SERVICE_SETTINGS && pool_settings_replace(message->body)) {
        /* If the supervisor does not hear of it, it replaces this worker. */
        link_send(runtime.link, &(struct link_message){.type = FROM_SERVICE_APPLIED});
    } else if (message->type == TO_SERVICE_DRAIN) {
        told_to_drain = true;
    } else if (message->type == TO_SERVICE_COUNT_JOBS) {
        service_reports_answer_ask();
    } else if (message->type == TO_WORKER_WATCH_STATE || message->type == TO_WORKER_UNWATCH_STATE) {
        upkeep_watch_state(message->type == TO_WORKER_WATCH_STATE);
    }
    if (dismissed && runtime.stage == STAGE_SERVING) {
        runtime.stage = STAGE_CLOSING;
        runtime_step("closing");
    }
}

static bool open_channel(struct spawn *spawn)
{
    runtime.channel = channel_open(spawn->memory_fd, spawn->bell_fd, SIDE_WORKER);
    spawn->bell_fd = -1;
    if (runtime.channel == NULL || !evidence_arm(runtime.channel, spawn->memory_fd)) {
        mw_boot_error("cannot open the worker's channel: %s", strerror(errno));
        return false;
    }
    runtime.page = channel_page(runtime.channel);
    runtime.stage = STAGE_BOOTING;
    runtime_step("starting");
    return true;
}

static bool take_seat(void)
{
    title_set("worker %s #%" PRIu32, pool_settings.pool, request.index);
    return runtime_set_number(WORKER_VARIABLE, request.index);
}

static bool take_identity(const char *tmpdir)
{
    log_identify("worker", pool_settings.pool);
    title_set_short("mwpool-worker");
    if (tmpdir[0] != '\0' && !runtime_set_variable("TMPDIR", tmpdir))
        return false;
    if (!request.spare)
        return take_seat();
    title_set("worker %s (spare)", pool_settings.pool);
    /* With no index, its programs would pass for the template's, and outlive it. */
    return runtime_set_variable(TEMPLATE_VARIABLE, NULL);
}

static bool set_up(struct spawn *spawn, pid_t middle)
{
    request = spawn->request;
    runtime.hear = hear;
    runtime_open_link(spawn->link_fd);
    spawn->link_fd = -1;

    bool ok = open_channel(spawn) && take_identity(spawn->tmpdir);
    spawn_release(spawn);
    /* Also after a failure, so that the supervisor hears of the fork first. */
    if (!process_become_worker(middle) || !ok || !preload_separate_files() || !loop_create())
        return false;
    if (runtime.host.forked != NULL && !runtime.host.forked())
        boot_blame("cannot start the worker");
    return !boot_has_failed();
}

static bool load(void)
{
    int64_t before = proc_private_bytes(getpid());

    if ((request.may_preload && !preload_begin()) || !modules_load(request.may_preload))
        return false;

    int64_t after = proc_private_bytes(getpid());
    if (runtime.host.load_traits != NULL)
        traits = runtime.host.load_traits();
    loaded = (struct loaded){(uint64_t)MAX(after - before, 0), traits.read_index};
    return true;
}

/* The channel stays mapped, since a template has a page too. */
static bool become_template(void)
{
    if (runtime.active) {
        mw_boot_error("code that declares a shared resource is loaded in the template, so it "
                      "cannot fire, subscribe or call while it loads");
        return false;
    }
    if (!runtime_tell(FROM_WORKER_PRELOADING, (struct span){0}, (struct span){0}))
        return false;
    loop_destroy();
    fd_close(&runtime.nudge_fd);
    (void)close(channel_bell_fd(runtime.channel));
    runtime.channel = NULL;
    runtime.stage = STAGE_TEMPLATE;
    return true;
}

/* Like a template, a spare waits for its next message for as long as the supervisor lives. */
static void await_promotion(void)
{
    runtime_step("waiting as a spare");
    allocator_purge();
    runtime_release();
    while (request.spare && !dismissed)
        dismissed |= !link_wait(runtime.link, NEVER);
    runtime_acquire();
}

/* If it has been promoted, it gives the seat back. */
static bool is_stale_spare(void)
{
    char what[PATH_MAX] = "$" WORKER_VARIABLE;

    runtime_step("checking what its load read");
    if (!traits.read_index &&
        (runtime.host.find_change == NULL || !runtime.host.find_change(what, sizeof(what))))
        return false;
    if (!dismissed) /* if the supervisor does not hear, this is a boot that failed */
        (void)runtime_tell(FROM_SPARE_STALE, (struct span){0}, span_of(what));
    return true;
}

static bool announce(void)
{
    struct buf methods = {0};

    methods_pack(&methods);
    upkeep_start(request.max_requests, loaded.private_bytes);
    runtime_step("%s", "");
    runtime.stage = STAGE_SERVING;
    if (methods.failed)
        mw_boot_error("there is no memory for the list of methods");

    bool told =
        !methods.failed && runtime_tell(FROM_WORKER_READY, (struct span){0}, buf_span(&methods));
    buf_release(&methods);
    if (told && traits.saves_at_exit)
        upkeep_report_state();
    return told;
}

static bool open_resources(void)
{
    if (runtime.host.finish == NULL)
        audit_begin();
    return (pool_settings.preload || resources_open(true)) && resources_open(false);
}

static enum boot boot(struct spawn *spawn, pid_t middle)
{
    const bool began_as_spare = spawn->request.spare;

    if (!set_up(spawn, middle) || (!pool_settings.preload && !load()))
        return BOOT_FAILED;
    if (request.may_preload && resources_are_shared())
        return become_template() ? BOOT_AS_TEMPLATE : BOOT_FAILED;
    if ((request.spare || !pool_settings.preload) &&
        !runtime_tell(FROM_WORKER_LOADED, LINK_HEAD(loaded), (struct span){0}))
        return BOOT_FAILED;
    if (began_as_spare) {
        await_promotion();
        stale = is_stale_spare();
        if (stale || dismissed)
            return BOOT_UNUSED;
        if (!take_seat())
            return BOOT_FAILED;
    }
    return open_resources() && announce() ? BOOT_READY : BOOT_FAILED;
}

/* A service's callers may wait for far longer than close_timeout. If the supervisor does not hear
 * of a step, its deadlines deal with this worker. */
static void answer_last_callers(void)
{
    modules_tell_draining();
    link_send(runtime.link, &(struct link_message){.type = FROM_SERVICE_APPLIED});
    while (!modules_are_drained() && mw_host_turn(DRAIN_LOOK_NS)) {
    }
    link_send(runtime.link, &(struct link_message){.type = FROM_SERVICE_DRAINED});
}

static void serve_modules(void)
{
    while (!told_to_drain && mw_host_turn(-1)) {
    }
    if (told_to_drain)
        answer_last_callers();
    while (runtime.stage == STAGE_SERVING && mw_host_turn(-1)) {
    }
}

static void serve(void)
{
    if (runtime.host.serve != NULL)
        runtime.host.serve();
    else
        serve_modules();
    runtime_leave_if_stray();
}

static void let_modules_drain(void)
{
    int64_t deadline_ns = clock_now_ns() + pool_settings.close_timeout_ns / 2;
    int64_t left_ns;

    runtime.stage = STAGE_CLOSING;
    runtime_step("draining");
    modules_tell_draining();
    while (!modules_are_drained() && (left_ns = deadline_ns - clock_now_ns()) > 0)
        mw_host_turn(left_ns);
    loop_finish();
}

/* For the author of a C module. A language that has an exit of its own cleans up there. */
static void report_leaks(void)
{
    struct audit_list leaks = {0};
    struct buf found = {0};

    audit_find(&leaks, AUDIT_ALL);
    audit_describe(&found, &leaks);
    if (found.size > 0)
        log_info("left open at exit: %s", buf_text(&found));
    buf_release(&found);
    audit_release(&leaks);
}

int worker_main(struct spawn *spawn, pid_t middle)
{
    enum boot outcome = boot(spawn, middle);

    if (outcome == BOOT_AS_TEMPLATE)
        return WORKER_BECOMES_TEMPLATE;
    if (outcome == BOOT_FAILED)
        boot_report_failure();
    if (outcome == BOOT_READY) {
        serve();
        let_modules_drain();
    }
    resources_close();
    if (stale && runtime.host.discard != NULL)
        runtime.host.discard();
    runtime_finish_host();
    loop_destroy();
    if (outcome == BOOT_READY) {
        runtime_step("sending its last messages");
        wait_until_sent();
    }
    if (outcome == BOOT_READY && runtime.host.finish == NULL)
        report_leaks();
    /* The channel stays open, so that a hang in an exit handler still gives a stack. */
    runtime_step("exiting");
    return outcome == BOOT_FAILED ? EXIT_FAILURE : EXIT_SUCCESS;
}
