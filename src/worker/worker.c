/* worker.c: boot a worker, serve, and close it, by one path whether or not the boot succeeded. */
#include "worker/worker.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/title.h"
#include "channel/evidence.h"
#include "worker/audit.h"
#include "worker/brief.h"
#include "worker/loop.h"
#include "worker/methods.h"
#include "worker/modules.h"
#include "worker/outbox.h"
#include "worker/process.h"
#include "worker/resources.h"
#include "worker/upkeep.h"
#include "worker/wait.h"

void birth_release(struct birth *birth)
{
    fd_close(&birth->link_fd);
    fd_close(&birth->memory_fd);
    fd_close(&birth->bell_fd);
    free(birth->tmpdir);
    birth->tmpdir = NULL;
}

static void on_link_message(void *owner UNUSED, struct link_message *message)
{
    if ((message == NULL || message->type == TO_CHILD_CLOSE) && runtime.stage == STAGE_SERVING) {
        runtime.stage = STAGE_CLOSING;
        runtime_step("closing");
    }
}

static bool open_channel(struct birth *birth)
{
    runtime.channel = channel_open(birth->memory_fd, birth->bell_fd, SIDE_WORKER);
    birth->bell_fd = -1;
    if (runtime.channel == NULL || !evidence_arm(runtime.channel, birth->memory_fd)) {
        mw_boot_error("cannot open the worker's channel: %s", strerror(errno));
        return false;
    }
    runtime.page = channel_page(runtime.channel);
    runtime.stage = STAGE_BOOTING;
    runtime_step("starting");
    return true;
}

static bool take_identity(const struct birth *birth)
{
    char index[16];

    log_identify("worker", brief.pool);
    title_set("worker %s #%" PRIu32, brief.pool, birth->order.index);
    title_set_short("mwpool-worker");
    (void)snprintf(index, sizeof(index), "%" PRIu32, birth->order.index);
    if (setenv("MWPOOL_WORKER_INDEX", index, 1) != 0 ||
        (birth->tmpdir[0] != '\0' && setenv("TMPDIR", birth->tmpdir, 1) != 0)) {
        mw_boot_error("cannot set the worker's environment: %s", strerror(errno));
        return false;
    }
    return true;
}

static bool prepare_code(void)
{
    if (runtime.host.forked != NULL && !runtime.host.forked()) {
        boot_blame("cannot start the worker");
        return false;
    }
    if (!brief.preload && !modules_load())
        return false;
    audit_begin();
    return (brief.preload || resources_open_shared()) && resources_open_per_worker();
}

static bool announce(uint64_t max_requests)
{
    struct buf methods = {0};

    methods_pack(&methods);
    upkeep_start(max_requests);
    runtime_step("%s", "");
    runtime.stage = STAGE_SERVING;

    bool told = !methods.failed && runtime_tell(FROM_WORKER_READY, buf_span(&methods));
    buf_release(&methods);
    if (!told)
        mw_boot_error("cannot tell the supervisor that the worker is ready");
    return told;
}

static bool boot(struct birth *birth, pid_t middle)
{
    runtime.link_fd = birth->link_fd;
    runtime.link = link_create(birth->link_fd, on_link_message, NULL);
    birth->link_fd = -1;

    bool ok = open_channel(birth) && take_identity(birth);
    birth_release(birth);
    /* Also after a failure, so that the supervisor hears of the fork first. */
    return process_become_worker(middle) && ok && loop_create() && prepare_code() &&
           announce(birth->order.max_requests);
}

static void serve(void)
{
    if (runtime.host.serve != NULL)
        runtime.host.serve();
    else
        while (mw_host_turn(-1)) {
        }
    runtime_leave_if_stray();
}

static void let_modules_drain(void)
{
    int64_t deadline_ns = clock_now_ns() + brief.close_timeout_ns / 2;
    int64_t left_ns;

    runtime.stage = STAGE_CLOSING;
    runtime_step("draining");
    modules_tell_draining();
    while (!modules_are_drained() && (left_ns = deadline_ns - clock_now_ns()) > 0)
        mw_host_turn(left_ns);
    loop_finish();
}

static bool all_is_sent(void *context UNUSED)
{
    return outbox_is_empty();
}

static void send_the_rest(void)
{
    runtime_step("sending its last messages");
    runtime_lock();
    wait_for(&(struct wait){.is_over = all_is_sent,
                            .deadline_ns = clock_now_ns() + brief.close_timeout_ns / 4});
    runtime_unlock();
}

static void report_leaks(void)
{
    struct buf found = {0};

    audit_report(&found, AUDIT_ALL);
    if (found.size > 0)
        log_warning("left open at exit: %s", buf_text(&found));
    buf_release(&found);
}

int worker_main(struct birth *birth, pid_t middle)
{
    bool booted = boot(birth, middle);

    if (booted) {
        serve();
        let_modules_drain();
    } else {
        boot_report_failure();
    }
    resources_close();
    loop_destroy();
    if (booted) {
        send_the_rest();
        report_leaks();
    }
    /* The channel stays open, so that a hang in an exit handler still gives a stack. */
    runtime_step("exiting");
    return booted ? EXIT_SUCCESS : EXIT_FAILURE;
}
