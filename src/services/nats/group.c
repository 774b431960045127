/* group.c: look at the pools, and choose our subjects in the queue group. Runs in the bridge. */
#include "services/nats/group.h"

#include <ev.h>
#include <stdlib.h>

#include "services/common/util.h"
#include "services/common/values.h"
#include "services/nats/calls.h"
#include "services/nats/catalog.h"
#include "services/nats/settings.h"
#include "services/nats/subjects.h"

#define CLOSE_LOOK_S 0.1
#define IDLE_LOOK_S 1.0
#define ASK_TIMEOUT_MS 10000

static struct {
    ev_timer timer;
    void (*on_review)(void);
    msgpack_sbuffer subjects; /* as the link has them */
    bool is_asking;
    bool needs_methods;
    bool has_left;
} group;

static void add_subject(msgpack_sbuffer *subjects, const char *ending)
{
    char *subject = formatted("%s.%s", settings.prefix, ending);

    if (msgpack_sbuffer_write(subjects, subject, strlen(subject) + 1) != 0)
        abort();
    free(subject);
}

/* NATS gives a message to one member of a group, however many of the group's subjects match. */
static void choose_subjects(msgpack_sbuffer *subjects)
{
    bool all_have_room = true;

    for (const struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next)
        all_have_room &= pool->saturation == NULL;
    if (all_have_room) {
        add_subject(subjects, ">");
        return;
    }
    /* These need no worker. */
    add_subject(subjects, "pool.*");
    add_subject(subjects, "event.*");
    add_subject(subjects, "job.*");
    for (const struct method *method = catalog.methods; method != NULL; method = method->hh.next)
        if (method->pool->saturation == NULL && subject_can_hold(method->name))
            add_subject(subjects, method->name);
}

static void update_subjects(void)
{
    msgpack_sbuffer subjects = {0};

    if (!group.has_left)
        choose_subjects(&subjects);
    if (subjects.size != group.subjects.size ||
        (subjects.size > 0 && memcmp(subjects.data, group.subjects.data, subjects.size) != 0))
        link_join(subjects.data, subjects.size);
    msgpack_sbuffer_destroy(&group.subjects);
    group.subjects = subjects;
}

static void judge(struct pool *pool, msgpack_object obstacle)
{
    const char *saturation = NULL;

    if (pool->heaviest > 0 && obstacle.type != MSGPACK_OBJECT_NIL)
        saturation = "it cannot start a call now";
    else if (pool->heaviest > 0 && pool->has_backlog)
        saturation = "calls are waiting";
    if (saturation != NULL && pool->saturation == NULL)
        mw_log(NULL, MW_LOG_DEBUG, "pool %s leaves the queue group: %s", pool->name, saturation);
    else if (saturation == NULL && pool->saturation != NULL)
        mw_log(NULL, MW_LOG_DEBUG, "pool %s has room, and joins the queue group", pool->name);
    pool->saturation = saturation;
}

static void ask(const char *method, mw_answer_callback *callback)
{
    const struct mw_call_options options = {sizeof(options), ASK_TIMEOUT_MS};

    group.is_asking =
        mw_call_start(NULL, method, mw_nil(), &options, callback, NULL, NULL) == MW_OK;
}

static void look_again_in(double seconds)
{
    group.timer.repeat = seconds;
    ev_timer_again(mw_loop(), &group.timer);
}

static void on_health(void *context, const struct mw_answer *answer);

static void on_methods(void *context UNUSED, const struct mw_answer *answer)
{
    group.is_asking = false;
    if (mw_answer_result(answer) == NULL) {
        group.needs_methods = true;
        return;
    }

    msgpack_sbuffer allowed = {0};
    catalog_encode_allowed(&allowed, *mw_answer_result(answer));
    catalog_update((struct span){allowed.data, allowed.size});
    msgpack_sbuffer_destroy(&allowed);
    ask("pool.health", on_health);
}

static void on_health(void *context UNUSED, const struct mw_answer *answer)
{
    const msgpack_object health = mw_answer_result(answer) ? *mw_answer_result(answer) : mw_nil();
    bool is_calm = !calls_are_pending();

    group.is_asking = false;
    if (is_text(mw_member(health, "state"), "stopping"))
        group_leave();
    if (!is_text(mw_member(health, "state"), "serving"))
        return;
    if (group.needs_methods) {
        group.needs_methods = false;
        ask("pool.methods", on_methods);
        return;
    }
    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next) {
        judge(pool, mw_member(mw_member(health, "obstacles"), pool->name));
        is_calm &= pool->saturation == NULL;
    }
    update_subjects();
    if (is_calm)
        look_again_in(IDLE_LOOK_S);
    group.on_review();
}

static void look(struct ev_loop *loop UNUSED, ev_timer *timer UNUSED, int events UNUSED)
{
    look_again_in(CLOSE_LOOK_S);
    calls_review();
    if (!group.is_asking && !group.has_left)
        ask("pool.health", on_health);
}

static void on_pools_changed(void *context UNUSED, const struct mw_event *event UNUSED)
{
    group.needs_methods = true;
    look(NULL, NULL, 0);
}

static void on_stopping(void *context UNUSED, const struct mw_event *event)
{
    if (mw_event_missed(event) == 0)
        group_leave();
}

bool group_open(void (*on_review)(void))
{
    group.on_review = on_review;
    group.needs_methods = true;
    ev_timer_init(&group.timer, look, 0, CLOSE_LOOK_S);
    ev_timer_start(mw_loop(), &group.timer);
    if (mw_subscribe("mwpool/stopping", on_stopping, NULL, NULL) == MW_OK &&
        mw_subscribe("mwpool/reload*", on_pools_changed, NULL, NULL) == MW_OK &&
        mw_subscribe("mwpool/worker/*", on_pools_changed, NULL, NULL) == MW_OK)
        return true;
    mw_boot_error("cannot subscribe: %s", mw_last_error());
    return false;
}

void group_watch_closely(void)
{
    if (group.timer.repeat > CLOSE_LOOK_S)
        look_again_in(CLOSE_LOOK_S);
}

void group_leave(void)
{
    group.has_left = true;
    update_subjects();
}

bool group_has_left(void)
{
    return group.has_left;
}
