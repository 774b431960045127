/* group.c: look at the pools, and choose our subjects in the queue group. Runs in the bridge.
 *
 * A pool that is short of room leaves the group, but only while another server that is no worse
 * off takes its calls. If all left, a call would vanish: NATS says "no responders" only if nobody
 * at all is subscribed, and anybody may be watching.
 *
 * A probe finds such a server. It is a call that never runs, and an empty reply means yes. One who
 * says yes disregards the replies to its own earlier probes. So no two can leave on the strength of
 * each other, and the last to have said yes is still there. */
#include "services/nats/group.h"

#include <ev.h>
#include <inttypes.h>
#include <mwpool/worker.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "services/common/catalog.h"
#include "services/nats/calls.h"
#include "services/nats/protocol.h"
#include "services/nats/settings.h"
#include "services/nats/subjects.h"
#include "services/nats/unique.h"
#include "wire/read.h"
#include "worker/door.h"

#define CLOSE_LOOK_S 0.1
#define IDLE_LOOK_S 1.0
#define ASK_TIMEOUT_MS 10000
#define PROBE_HOLDS_NS SECOND

/* One call of pool.methods. As a caller's, it lists only what our listener allows. */
struct question {
    struct mw_connection *connection;
    void (*done)(void *context, bool learned);
    void *context;
};

static struct {
    ev_timer timer;
    void (*on_review)(void);
    struct unique inbox; /* a probe's reply is on _INBOX.inbox.SENT_NS.METHOD */
    char *farewells;     /* the subject on which a server takes back every yes */
    struct buf subjects; /* as the link has them */
    bool is_asking;
    bool needs_methods;
    bool is_stopping; /* the server is */
    bool has_left;
} group;

static void add_subject(struct buf *subjects, const char *ending)
{
    buf_printf(subjects, "%s.%s%c", settings.prefix, ending, '\0');
}

/* NATS gives a message to one member of a group, however many of the group's subjects match. */
static void choose_subjects(struct buf *subjects)
{
    bool all_have_room = true;

    for (const struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next)
        all_have_room &= !pool->has_left;
    if (all_have_room) {
        add_subject(subjects, ">");
        return;
    }
    /* These need no worker. */
    add_subject(subjects, "pool.*");
    add_subject(subjects, "event.*");
    add_subject(subjects, "job.*");
    for (const struct method *method = catalog.methods; method != NULL; method = method->hh.next)
        if (!method->pool->has_left && subject_can_hold(method->name))
            add_subject(subjects, method->name);
}

/* A stop may drain for long, and this may be the only server. A wait is left to one that stays. */
static void choose_stopping_subjects(struct buf *subjects)
{
    static const char *const methods[] = {"job.submit", "job.get",  "job.cancel",
                                          "job.retry",  "job.list", "job.counts"};

    for (size_t i = 0; i < COUNT_OF(methods); i++)
        add_subject(subjects, methods[i]);
}

static void update_subjects(void)
{
    struct buf subjects = {0};

    if (!group.has_left)
        (group.is_stopping ? choose_stopping_subjects : choose_subjects)(&subjects);
    if (subjects.failed)
        abort();
    if (!span_equal(buf_span(&subjects), buf_span(&group.subjects)))
        link_join(buf_span(&subjects));
    buf_release(&group.subjects);
    group.subjects = subjects;
}

static void say_farewell(void)
{
    if (!group_has_left() && link_is_up())
        link_publish(&(struct publication){.subject = group.farewells});
}

static void note_stop(void)
{
    say_farewell();
    group.is_stopping = true;
    update_subjects();
}

static void decide(struct pool *pool)
{
    const bool leaves = pool->load > LOAD_LIGHT && clock_now_ns() < pool->relieved_until_ns;

    if (leaves && !pool->has_left)
        mw_log(NULL, MW_LOG_DEBUG, "pool %s leaves the queue group: %s", pool->name,
               pool->load == LOAD_CROWDED ? "calls are waiting" : "it cannot start a call now");
    else if (!leaves && pool->has_left)
        mw_log(NULL, MW_LOG_DEBUG, "pool %s joins the queue group", pool->name);
    pool->has_left = leaves;
}

/* No answer that is on its way counts either. */
static void forget_relief(struct pool *pool)
{
    pool->relieved_until_ns = 0;
    pool->probes_since_ns = clock_now_ns();
    decide(pool);
}

static void probe(const struct pool *pool)
{
    const struct method *method = catalog.methods;

    while (method != NULL && (method->pool != pool || !subject_can_hold(method->name)))
        method = method->hh.next;
    if (method == NULL || !link_is_up())
        return;

    char *subject = xasprintf("%s.%s", settings.prefix, method->name);
    char *reply =
        xasprintf("_INBOX.%s.%" PRId64 ".%s", group.inbox.text, clock_now_ns(), method->name);
    char *type = xasprintf(PROBE_LOAD_TYPE "%d", (int)pool->load);
    link_publish(&(struct publication){subject, reply, HEADER_CONTENT_TYPE, type});
    free(type);
    free(reply);
    free(subject);
}

static void on_probe_reply(natsMsg *message)
{
    char *name = NULL;
    const int64_t sent_ns = strtoll(
        natsMsg_GetSubject(message) + strlen("_INBOX.") + sizeof(group.inbox.text), &name, 10);
    const struct method *method = *name == '.' ? catalog_method(name + 1) : NULL;

    if (method == NULL || payload_of(message).size > 0 || sent_ns <= method->pool->probes_since_ns)
        return;
    if (natsMsg_IsNoResponders(message))
        forget_relief(method->pool);
    else
        method->pool->relieved_until_ns = MIN(sent_ns, clock_now_ns()) + PROBE_HOLDS_NS;
    decide(method->pool);
    update_subjects();
}

static void on_farewell(natsMsg *message UNUSED)
{
    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next)
        forget_relief(pool);
    update_subjects();
}

bool group_relieve(const char *name, int load)
{
    const struct method *method = catalog_method(name);

    if (method == NULL || group_has_left() || method->pool->has_left ||
        (int)method->pool->load > load)
        return false;
    forget_relief(method->pool);
    return true;
}

bool group_can_start(const char *name)
{
    const struct method *method = catalog_method(name);

    return method == NULL || method->pool->load < LOAD_BUSY;
}

static enum pool_load load_of(const struct pool *pool, struct span health)
{
    const struct span obstacle = member_text(member_value(health, "obstacles"), pool->name);

    if (pool->heaviest == 0)
        return LOAD_LIGHT;
    if (obstacle.size > 0)
        return span_is(obstacle, OBSTACLE_QUEUE_FULL) ? LOAD_CROWDED : LOAD_STUCK;
    if (member_text(member_value(health, "busy"), pool->name).size > 0)
        return LOAD_BUSY;
    return pool->has_backlog ? LOAD_CROWDED : LOAD_LIGHT;
}

static void judge(struct pool *pool, struct span health)
{
    const enum pool_load load = load_of(pool, health);

    if (load >= LOAD_BUSY && pool->load < LOAD_BUSY)
        mw_log(NULL, MW_LOG_DEBUG, "pool %s cannot start a call now", pool->name);
    pool->load = load;
    decide(pool);
    if (load > LOAD_LIGHT)
        probe(pool);
}

static void look_again_in(double seconds)
{
    group.timer.repeat = seconds;
    ev_timer_again(mw_loop(), &group.timer);
}

static void finish_question(struct question *question, bool learned)
{
    mw_connection_close(question->connection);
    question->done(question->context, learned);
    free(question);
}

static void on_methods(void *question, const struct message *answer, uint64_t shared UNUSED)
{
    if (answer->error.size == 0)
        catalog_update(answer->result);
    finish_question(question, answer->error.size == 0);
}

static void on_lost(void *question, const struct wire_error *error UNUSED)
{
    finish_question(question, false);
}

void group_learn_methods(void (*done)(void *context, bool learned), void *context)
{
    static const struct mw_connection_ops ops = {on_methods, on_lost};
    const struct message call = {.kind = MESSAGE_REQUEST, .method = span_of("pool.methods")};
    struct question *question = xmalloc(sizeof(*question));

    *question = (struct question){mw_connection_open(&ops, question), done, context};
    if (question->connection == NULL ||
        mw_connection_send(question->connection, &(struct mw_sender){.composed = true}, &call) !=
            MW_OK)
        finish_question(question, false);
}

static void on_methods_learned(void *context, bool learned);

static void on_health(void *context UNUSED, const struct mw_answer *answer)
{
    struct span health = {0};
    bool is_calm = !calls_are_pending();

    group.is_asking = false;
    health.data = mw_answer_result_bytes(answer, &health.size);

    const struct span state = member_text(health, "state");
    if (span_is(state, "stopping"))
        note_stop();
    if (!span_is(state, "serving"))
        return;
    if (group.needs_methods) {
        group.is_asking = true;
        group.needs_methods = false;
        group_learn_methods(on_methods_learned, NULL);
        return;
    }
    for (struct pool *pool = catalog.pools; pool != NULL; pool = pool->hh.next) {
        judge(pool, health);
        is_calm &= pool->load == LOAD_LIGHT;
    }
    update_subjects();
    if (is_calm)
        look_again_in(IDLE_LOOK_S);
    group.on_review();
}

static void ask_health(void)
{
    const struct mw_call_options options = {sizeof(options), ASK_TIMEOUT_MS};

    group.is_asking =
        mw_call_start(NULL, "pool.health", mw_nil(), &options, on_health, NULL, NULL) == MW_OK;
}

static void on_methods_learned(void *context UNUSED, bool learned)
{
    group.is_asking = false;
    group.needs_methods |= !learned;
    if (learned)
        ask_health();
}

static void look(struct ev_loop *loop UNUSED, ev_timer *timer UNUSED, int events UNUSED)
{
    look_again_in(CLOSE_LOOK_S);
    calls_review();
    if (!group.is_asking && !group_has_left())
        ask_health();
}

static void on_pools_changed(void *context UNUSED, const struct mw_event *event UNUSED)
{
    group.needs_methods = true;
    look(NULL, NULL, 0);
}

static void on_stopping(void *context UNUSED, const struct mw_event *event)
{
    if (mw_event_missed(event) == 0)
        note_stop();
}

bool group_open(void (*on_review)(void))
{
    group.on_review = on_review;
    group.needs_methods = true;
    group.inbox = unique_create();
    link_listen(xasprintf("_INBOX.%s.>", group.inbox.text), on_probe_reply);
    group.farewells = xasprintf("_INBOX.mwpool-farewell.%s", settings.prefix);
    link_listen(group.farewells, on_farewell);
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
    say_farewell();
    group.has_left = true;
    update_subjects();
}

bool group_has_left(void)
{
    return group.has_left || group.is_stopping;
}

bool group_serves_jobs(void)
{
    return catalog_is_servers_own("job.submit");
}
