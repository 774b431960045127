/* pass.c: start, time, stop and end actors. Runs in `mwpool run`. Groups move on only when an act
 * ends, so each actor costs a constant amount. */
#include "plan/pass.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/console.h"
#include "plan/report.h"
#include "plan/url.h"
#include "plan/waiting.h"

#define DEFAULT_TIMEOUT "3600"
#define DRAW_GAP_SECONDS 0.1
#define STILL_WORKING "%s may still be working on what it was asked"

struct pass {
    struct ev_loop *loop;
    struct backends *backends;
    struct actor *root;
    bool dry;
    json_t *default_timeout;
    struct actor_list queues[BACKEND_COUNT];
    struct actor_list stopping;
    struct failures failures;
    ev_prepare before_sleep;
    ev_timer draw;
    bool done;
    enum outcome outcome;
};

static void begin(struct pass *pass, struct actor *actor);

bool pass_is_dry(const struct actor *actor)
{
    return actor->pass->dry;
}

void pass_say(const struct actor *actor, enum log_level level, const char *format, ...)
{
    char *label = xasprintf("[%s%s] ", pass_is_dry(actor) ? "DRY: " : "", actor->desc);
    va_list args;

    va_start(args, format);
    console_vsay(level, label, format, args);
    va_end(args);
    free(label);
}

static enum backend backend_of(const struct actor *actor, bool dry)
{
    return !dry || actor->kind->calls_when_dry ? actor->kind->backend : BACKEND_NONE;
}

/* A deadline can pass while the loop is held, as by a log that nobody reads. Its timer is then
 * about to end all that is inside, and nothing there may start first. */
static bool is_out_of_time(const struct actor *actor)
{
    for (; actor != NULL; actor = actor->parent) {
        if (ev_is_pending(&actor->deadline) ||
            (ev_is_active(&actor->deadline) &&
             clock_now_ns() - actor->started_ns >= actor->limit_ns))
            return true;
    }
    return false;
}

static bool may_start_act(const struct actor *group)
{
    if (group->next_act == NULL)
        return false;
    if (group->kind != &kind_async)
        return group->active_count == 0 && (group->worst == OUTCOME_SUCCESS || pass_is_dry(group));

    json_int_t concurrency = json_integer_value(json_object_get(group->options, "concurrency"));
    return concurrency == 0 || group->active_count < (size_t)concurrency;
}

/* A group that went on past a failure does not tell the unexpected from the recoverable. */
static enum outcome outcome_of_group(const struct actor *group)
{
    bool goes_on = group->kind == &kind_async || (group->kind == &kind_sync && pass_is_dry(group));

    return goes_on && group->worst == OUTCOME_UNEXPECTED ? OUTCOME_RECOVERABLE : group->worst;
}

/* An act that ends as it begins comes back here, and must not deepen the stack. */
static void advance(struct actor *group)
{
    if (group->advancing)
        return;
    group->advancing = true;
    while (may_start_act(group) && waiting_signal() == 0 && !is_out_of_time(group)) {
        struct actor *act = group->next_act;

        group->next_act = TAILQ_NEXT(act, sibling);
        group->active_count++;
        TAILQ_INSERT_TAIL(&group->active, act, active_entry);
        begin(group->pass, act);
    }
    group->advancing = false;
    if (group->active_count == 0 && !may_start_act(group) && waiting_signal() == 0)
        pass_finish(group, outcome_of_group(group));
}

/* Takes an actor out of its parent's hands, and ends all that could call it back. */
static void retire(struct actor *actor)
{
    struct pass *pass = actor->pass;

    ev_timer_stop(pass->loop, &actor->deadline);
    ev_timer_stop(pass->loop, &actor->nap);
    if (actor->state == ACTOR_QUEUED)
        TAILQ_REMOVE(&pass->queues[actor->kind->backend], actor, queue_entry);
    else if (actor->state == ACTOR_STOPPING)
        TAILQ_REMOVE(&pass->stopping, actor, queue_entry);
    actor->state = ACTOR_ENDED;
    if (actor->parent != NULL) {
        TAILQ_REMOVE(&actor->parent->active, actor, active_entry);
        actor->parent->active_count--;
        actor->parent->ended_count++;
    }
}

void pass_finish(struct actor *actor, enum outcome outcome)
{
    struct actor *parent = actor->parent;

    if (outcome == OUTCOME_RECOVERABLE && actor->warns) {
        pass_say(actor, LEVEL_WARNING, "going on despite the failure, as warn_on_failure is set");
        actor->forgiven = true;
        outcome = OUTCOME_SUCCESS;
    }
    pass_say(actor, LEVEL_DEBUG, "ended: %s", outcome_name(outcome));
    retire(actor);
    if (parent == NULL) {
        actor->pass->outcome = outcome;
        actor->pass->done = true;
    } else {
        parent->worst = MAX(parent->worst, outcome);
        advance(parent);
    }
}

void pass_report(struct actor *actor, enum outcome outcome, struct span message)
{
    char *shown = url_text_shown(message);

    pass_say(actor, outcome == OUTCOME_RECOVERABLE && actor->warns ? LEVEL_WARNING : LEVEL_ERROR,
             "%s", shown);
    report_add(&actor->pass->failures, actor, outcome, span_of(shown));
    free(shown);
}

void pass_fail(struct actor *actor, enum outcome outcome, const char *format, ...)
{
    struct buf message = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&message, format, args);
    va_end(args);
    pass_report(actor, outcome, buf_span(&message));
    buf_release(&message);
    pass_finish(actor, outcome);
}

/* Who may go on with the actor's work once it has been stopped; or NULL. */
static const char *who_goes_on(const struct actor *actor)
{
    if (actor->call == NULL || pass_is_dry(actor))
        return NULL;
    if (actor->kind != &kind_hosted)
        return "a server";
    return text_glob("aws.*", actor->class_name) || text_glob("*.aws.*", actor->class_name) ? "AWS"
                                                                                            : NULL;
}

/* Stops the actor's work and ends all below it. Returns whether an act in there had already failed
 * beyond recovery, which a timeout must not hide from warn_on_failure. */
static bool halt(struct actor *actor, const char **left_with)
{
    if (actor->call != NULL && actor->kind->cut_short != NULL)
        actor->worst = actor->kind->cut_short(actor);

    bool is_lost = actor->worst == OUTCOME_UNRECOVERABLE;
    const char *who = who_goes_on(actor);
    if (who != NULL)
        *left_with = *left_with == NULL || strcmp(*left_with, who) == 0 ? who : "AWS or a server";
    backends_cancel(&actor->call);
    ev_timer_stop(actor->pass->loop, &actor->nap);
    while (!TAILQ_EMPTY(&actor->active)) {
        struct actor *act = TAILQ_FIRST(&actor->active);

        if (actor_is_leaf(act) && act->state == ACTOR_RUNNING)
            pass_say(act, LEVEL_WARNING, "stopped half way");
        is_lost |= halt(act, left_with);
        retire(act);
    }
    return is_lost;
}

static void on_deadline(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    struct actor *actor = CONTAINER_OF(timer, struct actor, deadline);
    struct buf message = {0};
    const char *left_with = NULL;

    if (halt(actor, &left_with))
        actor->worst = OUTCOME_UNRECOVERABLE;
    else if (!actor_is_leaf(actor) || actor->worst == OUTCOME_SUCCESS)
        actor->worst = OUTCOME_RECOVERABLE;
    buf_printf(&message, "timed out after %s and was stopped", text_duration(actor->limit_ns).text);
    if (left_with != NULL)
        buf_printf(&message, "; " STILL_WORKING, left_with);
    pass_report(actor, OUTCOME_RECOVERABLE, buf_span(&message));
    buf_release(&message);
    actor->state = ACTOR_STOPPING;
    TAILQ_INSERT_TAIL(&actor->pass->stopping, actor, queue_entry);
}

static void start_timer(struct pass *pass, ev_timer *timer,
                        void (*callback)(struct ev_loop *, ev_timer *, int), double seconds)
{
    ev_now_update(pass->loop);
    ev_timer_init(timer, callback, seconds, 0);
    ev_timer_start(pass->loop, timer);
}

static void on_nap(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    pass_finish(CONTAINER_OF(timer, struct actor, nap), OUTCOME_SUCCESS);
}

void pass_sleep(struct actor *actor, double seconds)
{
    start_timer(actor->pass, &actor->nap, on_nap, seconds);
}

static void on_answer(void *context, const struct mw_answer *answer)
{
    struct actor *actor = context;

    actor->call = NULL;
    actor->kind->answered(actor, answer);
}

void pass_call(struct actor *actor, const char *method, struct span params)
{
    actor->call = backends_start(actor->pass->backends, actor->kind->backend, method, params,
                                 on_answer, actor);
    if (actor->call == NULL)
        pass_fail(actor, OUTCOME_UNEXPECTED, "%s", mw_client_error());
}

static void start(struct actor *actor)
{
    struct pass *pass = actor->pass;
    bool is_default = actor->timeout == NULL && actor_is_leaf(actor);
    const json_t *timeout = is_default ? pass->default_timeout : actor->timeout;

    actor->state = ACTOR_RUNNING;
    actor->started_ns = clock_now_ns();
    if (timeout != NULL && !actor_read_limit(timeout, &actor->limit_ns)) {
        pass_fail(actor, OUTCOME_UNEXPECTED, "%s must be a number of seconds, and not negative",
                  is_default ? "$DEFAULT_TIMEOUT" : "timeout");
        return;
    }
    if (actor->limit_ns == 0 && actor->kind->backend != BACKEND_NONE)
        actor->limit_ns = actor->kind->limit_ns > 0 ? actor->kind->limit_ns : BACKEND_LIMIT_NS;
    if (actor->limit_ns > 0)
        start_timer(pass, &actor->deadline, on_deadline, clock_seconds(actor->limit_ns));
    pass_say(actor, LEVEL_DEBUG, "starting");
    actor->next_act = TAILQ_FIRST(&actor->acts);
    (actor_is_leaf(actor) ? actor->kind->start : advance)(actor);
}

static void begin(struct pass *pass, struct actor *actor)
{
    enum backend backend = backend_of(actor, pass->dry);

    actor->pass = pass;
    if (actor->skipped) {
        pass_say(actor, LEVEL_WARNING, "skipped, as its condition is false");
        pass_finish(actor, OUTCOME_SUCCESS);
    } else if (backend == BACKEND_NONE || (TAILQ_EMPTY(&pass->queues[backend]) &&
                                           backends_have_room(pass->backends, backend))) {
        start(actor);
    } else {
        actor->state = ACTOR_QUEUED;
        TAILQ_INSERT_TAIL(&pass->queues[backend], actor, queue_entry);
    }
}

/* What follows a timeout waits until the work that it stopped has really ended. */
static bool release_one(struct pass *pass)
{
    struct actor *actor = TAILQ_FIRST(&pass->stopping);

    if (actor != NULL && !backends_are_killing(pass->backends)) {
        pass_finish(actor, actor->worst);
        return true;
    }
    for (enum backend backend = 0; backend < BACKEND_COUNT; backend++) {
        actor = TAILQ_FIRST(&pass->queues[backend]);
        if (actor != NULL && backends_have_room(pass->backends, backend) &&
            !is_out_of_time(actor)) {
            TAILQ_REMOVE(&pass->queues[backend], actor, queue_entry);
            start(actor);
            return true;
        }
    }
    return false;
}

static void before_sleep(struct ev_loop *loop, ev_prepare *prepare, int events UNUSED)
{
    struct pass *pass = CONTAINER_OF(prepare, struct pass, before_sleep);

    while (waiting_signal() == 0 && release_one(pass))
        continue;
    if (pass->done)
        ev_break(loop, EVBREAK_ONE);
}

static void on_draw(struct ev_loop *loop UNUSED, ev_timer *timer, int events UNUSED)
{
    const struct pass *pass = CONTAINER_OF(timer, struct pass, draw);

    report_draw(pass->root, pass->dry);
}

/* Before anything starts, so that no actor's timeout pays for a boot. */
static bool open_backends(struct pass *pass, const struct actor *actor, struct buf *why)
{
    enum backend backend = backend_of(actor, pass->dry);
    const struct actor *act;

    if (actor->skipped)
        return true;
    TAILQ_FOREACH (act, &actor->acts, sibling) {
        if (!open_backends(pass, act, why))
            return false;
    }
    return backend == BACKEND_NONE || backends_open(pass->backends, backend, why);
}

static void run(struct pass *pass)
{
    const char *left_with = NULL;

    ev_prepare_init(&pass->before_sleep, before_sleep);
    ev_prepare_start(pass->loop, &pass->before_sleep);
    ev_timer_init(&pass->draw, on_draw, DRAW_GAP_SECONDS, DRAW_GAP_SECONDS);
    if (console_is_terminal())
        ev_timer_start(pass->loop, &pass->draw);
    begin(pass, pass->root);
    if (!waiting_until(&pass->done, NEVER)) {
        halt(pass->root, &left_with);
        retire(pass->root);
    }
    ev_timer_stop(pass->loop, &pass->draw);
    ev_prepare_stop(pass->loop, &pass->before_sleep);
    console_draw((struct span){0});
    if (left_with != NULL)
        console_say(LEVEL_WARNING, STILL_WORKING, left_with);
}

bool pass_run(struct ev_loop *loop, struct backends *backends, struct actor *root, bool dry)
{
    const char *timeout = getenv("DEFAULT_TIMEOUT");
    struct pass pass = {loop, backends, root, dry,
                        json_string_nocheck(timeout != NULL ? timeout : DEFAULT_TIMEOUT)};
    struct buf why = {0};

    for (size_t i = 0; i < BACKEND_COUNT; i++)
        TAILQ_INIT(&pass.queues[i]);
    TAILQ_INIT(&pass.stopping);
    STAILQ_INIT(&pass.failures);
    if (open_backends(&pass, root, &why))
        run(&pass);
    else if (waiting_signal() == 0)
        console_say(LEVEL_ERROR, "%s", buf_text(&why));
    report_failures(&pass.failures, dry);
    json_decref(pass.default_timeout);
    buf_release(&why);
    return pass.done && pass.outcome == OUTCOME_SUCCESS;
}
