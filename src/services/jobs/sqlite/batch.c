/* batch.c: decide when to commit, and take each part of the store through it. The sync holds the
 * loop, so whatever arrives meanwhile makes up the next batch. */
#include "services/jobs/sqlite/batch.h"

#include <ev.h>

#include "services/jobs/engine/attempts.h"
#include "services/jobs/engine/waiters.h"
#include "services/jobs/engine/waiting.h"
#include "services/jobs/sqlite/claims.h"
#include "services/jobs/sqlite/db.h"
#include "services/jobs/sqlite/delays.h"
#include "services/jobs/sqlite/disk.h"
#include "services/jobs/sqlite/edits.h"
#include "services/jobs/sqlite/history.h"
#include "services/jobs/sqlite/rescue.h"
#include "services/jobs/sqlite/retention.h"

#define AFTER_FAILURE_MS 250
#define AFTER_FAILURE_MAX_MS 8000
#define LINGER_MS 1

static ev_idle at_once;
static ev_timer later;
static int64_t again_ms = NEVER;
static int64_t pause_ms; /* after failures in a row */
static bool lingering;
static uint64_t waited_opening; /* of the file */

static void set_timer(int64_t delay_ms)
{
    ev_timer_stop(mw_loop(), &later);
    if (delay_ms == NEVER)
        return;
    ev_now_update(mw_loop());
    ev_timer_set(&later, (double)delay_ms / SECOND_MS, 0);
    ev_timer_start(mw_loop(), &later);
}

/* The order matters: an attempt that has ended is past cancelling, and frees its slot. */
static void write_all(void)
{
    again_ms = NEVER;
    rescue_if_displaced();
    db_begin();
    disk_measure();
    retention_write();
    claims_write_outcomes();
    edits_write();
    history_write();
    delays_release();
    claims_write_next();
    delays_plan();
    retention_plan();
    if (db_is_troubled())
        batch_again_in(DB_PROBE_MS);
}

static bool write_and_commit(void)
{
    write_all();

    const enum db_ending ending = db_finish_or_make_room();
    if (ending != DB_ROOM_MADE)
        return ending == DB_DONE;
    delays_settle(false);
    claims_settle(false);
    write_all();
    return db_finish();
}

static void commit(void)
{
    ev_idle_stop(mw_loop(), &at_once);
    lingering = false;

    const bool committed = write_and_commit();
    pause_ms = committed ? 0 : MIN(MAX(2 * pause_ms, AFTER_FAILURE_MS), AFTER_FAILURE_MAX_MS);
    set_timer(committed ? again_ms : pause_ms);
    delays_settle(committed);
    claims_settle(committed);
    edits_settle(committed);
    history_settle(committed);
    waiting_changed();
    /* In a file that has taken another's place, a job may be missing, or be over. */
    if (committed && waited_opening != db_opening()) {
        waited_opening = db_opening();
        waiters_notice_all();
    }
}

static void on_idle(struct ev_loop *loop UNUSED, ev_idle *idle UNUSED, int events UNUSED)
{
    commit();
}

static void on_timer(struct ev_loop *loop UNUSED, ev_timer *timer UNUSED, int events UNUSED)
{
    commit();
}

void batch_open(void)
{
    ev_idle_init(&at_once, on_idle);
    ev_set_priority(&at_once, EV_MAXPRI); /* or a busy loop would never come to it */
    ev_init(&later, on_timer);
    delays_open();
}

void batch_soon(void)
{
    /* Answers that are a moment away would each cost a sync of their own. */
    if (!attempts_end_shortly()) {
        ev_idle_start(mw_loop(), &at_once);
    } else if (!lingering) {
        lingering = true;
        set_timer(LINGER_MS);
    }
}

void batch_again_in(int64_t delay_ms)
{
    again_ms = MIN(again_ms, MAX(delay_ms, 0));
}

bool batch_finish_read(void)
{
    if (db_finish())
        return true;
    if (!batch_is_failing())
        batch_soon();
    return false;
}

bool batch_is_failing(void)
{
    return pause_ms > 0;
}

void batch_close(void)
{
    /* Even with nothing to write: the date may have been set. */
    if (lingering || ev_is_active(&at_once) || batch_is_failing() || db_opening() != 0)
        commit();
    ev_idle_stop(mw_loop(), &at_once);
    ev_timer_stop(mw_loop(), &later);
}
