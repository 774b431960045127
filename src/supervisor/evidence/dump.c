/* dump.c: run the helpers that take stacks, and deal out their turns. Runs in the supervisor,
 * but for `capture_and_report`. A helper sends up to two reports, each a place and a stack that end
 * in NUL: the first without names, the second with them. */
#include "supervisor/evidence/dump.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "supervisor/alarm.h"
#include "supervisor/evidence/report.h"
#include "supervisor/helper.h"

#define TURN_WAIT_NS (4 * SECOND) /* from the helper's start */
#define NAMING_LIMIT_NS (10 * SECOND)

enum {
    HELPERS_MAX = 64,
    NAMING_MAX = 4,
    BACKLOG_MAX = 2 * NAMING_MAX,
    NAMING_NICENESS = 10,
};

enum stage {
    STAGE_CAPTURING,
    STAGE_WAITING,
    STAGE_NAMING,
};

struct dump {
    TAILQ_ENTRY(dump) entry;
    struct dumps *set;
    struct subject subject;
    const struct dump_hooks *hooks;
    void *owner;
    struct helper *helper; /* NULL if none could start, with the reason in `start_errno` */
    int start_errno;
    enum stage stage;
    bool released;
    char *unnamed; /* the first report's stack, or NULL */
    struct alarm deadline;
};

struct dumps {
    struct ev_loop *loop;
    struct helpers *helpers;
    TAILQ_HEAD(, dump) list; /* in the order of their turns */
    size_t count;
    size_t naming;
    bool are_awaited;
};

struct dumps *dumps_create(struct ev_loop *loop)
{
    struct dumps *dumps = xcalloc(1, sizeof(*dumps));

    dumps->loop = loop;
    dumps->helpers = helpers_create(loop, HELPERS_MAX);
    TAILQ_INIT(&dumps->list);
    return dumps;
}

void dumps_await_all(struct dumps *dumps, size_t subjects)
{
    dumps->are_awaited = true;
    helpers_set_limit(dumps->helpers, HELPERS_MAX + 2 * subjects); /* one as it lives, one dead */
}

bool dumps_are_behind(const struct dumps *dumps)
{
    return dumps->are_awaited && dumps->count >= BACKLOG_MAX;
}

static void dump_free(struct dump *dump)
{
    dump->set->count--;
    free(dump->unnamed);
    alarm_set(&dump->deadline, NEVER);
    TAILQ_REMOVE(&dump->set->list, dump, entry);
    free(dump);
}

void dumps_destroy(struct dumps **dumpsp)
{
    struct dumps *dumps = *dumpsp;

    if (dumps == NULL)
        return;
    *dumpsp = NULL;
    helpers_destroy(&dumps->helpers);
    for (struct dump *dump = TAILQ_FIRST(&dumps->list), *next; dump != NULL; dump = next) {
        next = TAILQ_NEXT(dump, entry);
        dump_free(dump);
    }
    free(dumps);
}

static bool send_report(int socket, const struct capture *capture, Dwfl *dwfl, const char *footer)
{
    struct report report;
    struct buf message = {0};

    report_write(&report, capture, dwfl);
    buf_printf(&message, "%s%c%s%s%c", buf_text(&report.place), '\0', buf_text(&report.stack),
               footer, '\0');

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

static void capture_and_report(void *owner, int socket)
{
    static const char unnamed[] = "\n(no names: looking them up failed or had to wait too long; "
                                  "addr2line can read these offsets)\n";
    const struct dump *dump = owner;
    struct capture capture;

    capture_take(&capture, &dump->subject);

    bool nameable = has_frames(&capture);

    if (send_report(socket, &capture, NULL, nameable ? unnamed : "") && nameable &&
        helper_await_nudge(socket)) {
        if (!dump->set->are_awaited)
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

static void release(struct dump *dump)
{
    if (dump->released)
        return;
    dump->released = true;
    if (dump->hooks->released != NULL)
        dump->hooks->released(dump->owner);
}

static void deal_turns(struct dumps *dumps)
{
    struct dump *dump;

    TAILQ_FOREACH (dump, &dumps->list, entry) {
        if (dumps->naming == NAMING_MAX)
            return;
        if (dump->stage == STAGE_WAITING) {
            dump->stage = STAGE_NAMING;
            dumps->naming++;
            helper_nudge(dump->helper, NAMING_LIMIT_NS);
        }
    }
}

static void finish(struct dump *dump, const char *stack, const char *place)
{
    struct dumps *dumps = dump->set;

    if (dump->stage == STAGE_NAMING)
        dumps->naming--;
    dump->stage = STAGE_CAPTURING; /* no turn is dealt to it from here on */
    release(dump);
    dump->hooks->finished(dump->owner, stack, place);
    dump_free(dump);
    deal_turns(dumps);
}

static void on_heard(void *owner, struct span output)
{
    struct dump *dump = owner;
    const char *place;
    const char *stack;

    if (dump->stage != STAGE_CAPTURING || !next_report(&output, &place, &stack))
        return;
    dump->stage = STAGE_WAITING;
    dump->unnamed = xstrdup(stack);
    release(dump);
    deal_turns(dump->set);
}

static void on_ended(void *owner, struct span output)
{
    const char *stack = NO_STACK "the helper that takes stacks failed or ran out of time\n";
    const char *place = "";

    while (next_report(&output, &place, &stack))
        continue;
    finish(owner, stack, place);
}

static void finish_unstarted(struct dump *dump)
{
    char *stack = dump->start_errno == EBUSY
                      ? xasprintf(NO_STACK "%d others were being taken already\n", HELPERS_MAX)
                      : xasprintf(NO_STACK "the helper that takes stacks could not start (%s)\n",
                                  strerror(dump->start_errno));

    finish(dump, stack, "");
    free(stack);
}

static void on_deadline(void *owner)
{
    struct dump *dump = owner;

    if (dump->helper == NULL)
        finish_unstarted(dump);
    else
        release(dump);
}

struct dump *dump_start(struct dumps *dumps, const struct subject *subject,
                        const struct dump_hooks *hooks, void *owner)
{
    struct dump *dump = xcalloc(1, sizeof(*dump));
    const struct helper_task task = {
        .owner = dump,
        .keep_fd = subject->memory_fd,
        .limit_ns = TURN_WAIT_NS,
        .output_max = 3 * REPORT_STACK_MAX,
        .work = capture_and_report,
        .heard = on_heard,
        .ended = on_ended,
    };

    *dump = (struct dump){.set = dumps, .subject = *subject, .hooks = hooks, .owner = owner};
    TAILQ_INSERT_TAIL(&dumps->list, dump, entry);
    dumps->count++;
    dump->helper = helper_start(dumps->helpers, &task);
    dump->start_errno = errno;
    alarm_init(&dump->deadline, dumps->loop, on_deadline, dump);
    alarm_set(&dump->deadline, dump->helper != NULL ? clock_now_ns() + EVIDENCE_LIMIT_NS : 0);
    return dump;
}

void dump_hurry(struct dump *dump)
{
    TAILQ_REMOVE(&dump->set->list, dump, entry);
    TAILQ_INSERT_HEAD(&dump->set->list, dump, entry);
}

char *dump_stack_so_far(const struct dump *dump)
{
    return dump->unnamed;
}

void dumps_finish(struct dumps *dumps, int64_t deadline_ns)
{
    helpers_finish(dumps->helpers, deadline_ns);
    for (struct dump *dump = TAILQ_FIRST(&dumps->list), *next; dump != NULL; dump = next) {
        next = TAILQ_NEXT(dump, entry);
        finish_unstarted(dump);
    }
}
