/* survey.c: run the helpers that take stacks, and deal out their turns. Runs in the supervisor,
 * but for `investigate`. A helper sends up to two reports, each a place and a stack that end in
 * NUL: the first without names, the second with them. */
#include "supervisor/evidence/survey.h"

#include <errno.h>
#include <ev.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "supervisor/evidence/report.h"
#include "supervisor/helper.h"

#define TURN_WAIT_NS (4 * SECOND) /* from the helper's start */
#define NAMING_LIMIT_NS (10 * SECOND)

enum {
    HELPERS_MAX = 64,
    NAMING_MAX = 4,
    NAMING_NICENESS = 10,
};

enum stage {
    STAGE_CAPTURING,
    STAGE_WAITING,
    STAGE_NAMING,
};

struct survey {
    TAILQ_ENTRY(survey) entry;
    struct surveys *set;
    struct subject subject;
    const struct survey_hooks *hooks;
    void *owner;
    struct helper *helper; /* NULL if none could start, with the reason in `start_errno` */
    int start_errno;
    enum stage stage;
    bool released;
    ev_timer patience;
};

struct surveys {
    struct ev_loop *loop;
    struct helpers *helpers;
    TAILQ_HEAD(, survey) list; /* in the order of their turns */
    size_t naming;
};

struct surveys *surveys_create(struct ev_loop *loop)
{
    struct surveys *surveys = xcalloc(1, sizeof(*surveys));

    surveys->loop = loop;
    surveys->helpers = helpers_create(loop, HELPERS_MAX);
    TAILQ_INIT(&surveys->list);
    return surveys;
}

static void survey_free(struct survey *survey)
{
    ev_timer_stop(survey->set->loop, &survey->patience);
    TAILQ_REMOVE(&survey->set->list, survey, entry);
    free(survey);
}

void surveys_destroy(struct surveys **surveysp)
{
    struct surveys *surveys = *surveysp;

    if (surveys == NULL)
        return;
    *surveysp = NULL;
    helpers_destroy(&surveys->helpers);
    for (struct survey *survey = TAILQ_FIRST(&surveys->list), *next; survey != NULL;
         survey = next) {
        next = TAILQ_NEXT(survey, entry);
        survey_free(survey);
    }
    free(surveys);
}

static bool send_report(int socket, const struct capture *capture, Dwfl *dwfl, const char *remark)
{
    struct report report;
    struct buf message = {0};

    report_write(&report, capture, dwfl);
    buf_printf(&message, "%s%c%s%s%c", buf_text(&report.place), '\0', buf_text(&report.stack),
               remark, '\0');

    bool sent = !message.failed && fd_write_all(socket, buf_span(&message));

    buf_release(&message);
    report_release(&report);
    return sent;
}

static bool has_frames(const struct capture *capture)
{
    for (size_t i = 0; i < capture->thread_count; i++) {
        if (capture->threads[i].depth > 0)
            return true;
    }
    return false;
}

static void investigate(void *owner, int socket)
{
    static const char unnamed[] = "\n(no names: looking them up failed or had to wait too long; "
                                  "addr2line can read these offsets)\n";
    const struct survey *survey = owner;
    struct capture capture;

    capture_take(&capture, &survey->subject);

    bool nameable = has_frames(&capture);

    if (send_report(socket, &capture, NULL, nameable ? unnamed : "") && nameable &&
        helper_await_nudge(socket)) {
        (void)setpriority(PRIO_PROCESS, 0, MAX(getpriority(PRIO_PROCESS, 0), NAMING_NICENESS));

        Dwfl *dwfl = modules_debug(&capture.modules);

        if (dwfl != NULL)
            (void)send_report(socket, &capture, dwfl, "");
        dwfl_end(dwfl);
    }
    capture_release(&capture);
}

/* Takes one whole report off the front of `output`, or changes nothing. */
static bool next_report(struct span *output, const char **place, const char **stack)
{
    size_t place_size = output->size == 0 ? 0 : strnlen(output->data, output->size) + 1;

    if (place_size >= output->size)
        return false;

    size_t size = place_size + strnlen(output->data + place_size, output->size - place_size) + 1;

    if (size > output->size)
        return false;
    *place = output->data;
    *stack = output->data + place_size;
    *output = (struct span){output->data + size, output->size - size};
    return true;
}

static void release(struct survey *survey)
{
    if (survey->released)
        return;
    survey->released = true;
    if (survey->hooks->released != NULL)
        survey->hooks->released(survey->owner);
}

static void deal_turns(struct surveys *surveys)
{
    struct survey *survey;

    TAILQ_FOREACH (survey, &surveys->list, entry) {
        if (surveys->naming == NAMING_MAX)
            return;
        if (survey->stage == STAGE_WAITING) {
            survey->stage = STAGE_NAMING;
            surveys->naming++;
            helper_nudge(survey->helper, NAMING_LIMIT_NS);
        }
    }
}

static void finish(struct survey *survey, const char *stack, const char *place)
{
    struct surveys *surveys = survey->set;

    if (survey->stage == STAGE_NAMING)
        surveys->naming--;
    survey->stage = STAGE_CAPTURING; /* no turn is dealt to it from here on */
    release(survey);
    survey->hooks->finished(survey->owner, stack, place);
    survey_free(survey);
    deal_turns(surveys);
}

static void on_heard(void *owner, struct span output)
{
    struct survey *survey = owner;
    const char *place;
    const char *stack;

    if (survey->stage != STAGE_CAPTURING || !next_report(&output, &place, &stack))
        return;
    survey->stage = STAGE_WAITING;
    release(survey);
    deal_turns(survey->set);
}

static void on_ended(void *owner, struct span output)
{
    const char *stack = NO_STACK "the helper that takes stacks failed or ran out of time\n";
    const char *place = "";

    while (next_report(&output, &place, &stack))
        continue;
    finish(owner, stack, place);
}

static void finish_unstarted(struct survey *survey)
{
    char *stack = survey->start_errno == EBUSY
                      ? xasprintf(NO_STACK "%d others were being taken already\n", HELPERS_MAX)
                      : xasprintf(NO_STACK "the helper that takes stacks could not start (%s)\n",
                                  strerror(survey->start_errno));

    finish(survey, stack, "");
    free(stack);
}

static void on_patience(struct ev_loop *loop UNUSED, ev_timer *watcher, int events UNUSED)
{
    struct survey *survey = CONTAINER_OF(watcher, struct survey, patience);

    if (survey->helper == NULL)
        finish_unstarted(survey);
    else
        release(survey);
}

struct survey *survey_start(struct surveys *surveys, const struct subject *subject,
                            const struct survey_hooks *hooks, void *owner)
{
    struct survey *survey = xcalloc(1, sizeof(*survey));
    const struct helper_task task = {
        .owner = survey,
        .keep_fd = subject->memory_fd,
        .limit_ns = TURN_WAIT_NS,
        .output_max = 3 * REPORT_STACK_MAX,
        .work = investigate,
        .heard = on_heard,
        .ended = on_ended,
    };

    *survey = (struct survey){.set = surveys, .subject = *subject, .hooks = hooks, .owner = owner};
    TAILQ_INSERT_TAIL(&surveys->list, survey, entry);
    survey->helper = helper_start(surveys->helpers, &task);
    survey->start_errno = errno;
    ev_timer_init(&survey->patience, on_patience,
                  survey->helper != NULL ? clock_seconds(EVIDENCE_LIMIT_NS) : 0, 0);
    ev_timer_start(surveys->loop, &survey->patience);
    return survey;
}

void survey_hurry(struct survey *survey)
{
    TAILQ_REMOVE(&survey->set->list, survey, entry);
    TAILQ_INSERT_HEAD(&survey->set->list, survey, entry);
}

void surveys_finish(struct surveys *surveys, int64_t deadline_ns)
{
    helpers_finish(surveys->helpers, deadline_ns);
    for (struct survey *survey = TAILQ_FIRST(&surveys->list), *next; survey != NULL;
         survey = next) {
        next = TAILQ_NEXT(survey, entry);
        finish_unstarted(survey);
    }
}
