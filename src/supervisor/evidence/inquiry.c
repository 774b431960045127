/* inquiry.c: run the helpers that take stacks, and deal out their turns. Runs in the supervisor,
 * but for `investigate`. A helper sends up to two reports, each a place and a stack that end in
 * NUL: the first without names, the second with them. */
#include "supervisor/evidence/inquiry.h"

#include <errno.h>
#include <ev.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "supervisor/evidence/helper.h"
#include "supervisor/evidence/report.h"

#define TURN_WAIT_NS (4 * SECOND) /* from the helper's start */
#define NAMING_LIMIT_NS (10 * SECOND)

enum {
    HELPERS_MAX = 64,
    NAMING_MAX = 2,
    NAMING_NICENESS = 10,
};

enum stage {
    STAGE_CAPTURING,
    STAGE_WAITING,
    STAGE_NAMING,
};

struct inquiry {
    TAILQ_ENTRY(inquiry) entry;
    struct inquiries *set;
    struct subject subject;
    const struct inquiry_hooks *hooks;
    void *owner;
    struct helper *helper; /* NULL if none could start, with the reason in `start_errno` */
    int start_errno;
    enum stage stage;
    bool released;
    ev_timer patience;
};

struct inquiries {
    struct ev_loop *loop;
    struct helpers *helpers;
    TAILQ_HEAD(, inquiry) list; /* in the order of their turns */
    size_t naming;
};

struct inquiries *inquiries_create(struct ev_loop *loop)
{
    struct inquiries *inquiries = xcalloc(1, sizeof(*inquiries));

    inquiries->loop = loop;
    inquiries->helpers = helpers_create(loop, HELPERS_MAX);
    TAILQ_INIT(&inquiries->list);
    return inquiries;
}

static void inquiry_free(struct inquiry *inquiry)
{
    ev_timer_stop(inquiry->set->loop, &inquiry->patience);
    TAILQ_REMOVE(&inquiry->set->list, inquiry, entry);
    free(inquiry);
}

void inquiries_destroy(struct inquiries **inquiriesp)
{
    struct inquiries *inquiries = *inquiriesp;

    if (inquiries == NULL)
        return;
    *inquiriesp = NULL;
    helpers_destroy(&inquiries->helpers);
    for (struct inquiry *inquiry = TAILQ_FIRST(&inquiries->list), *next; inquiry != NULL;
         inquiry = next) {
        next = TAILQ_NEXT(inquiry, entry);
        inquiry_free(inquiry);
    }
    free(inquiries);
}

static bool send_report(int socket, const struct capture *capture, Dwfl *dwfl, const char *remark)
{
    struct report report;
    struct buf message = {0};

    report_write(&report, capture, dwfl);
    buf_printf(&message, "%s%c%s%s%c", buf_text(&report.place), '\0', buf_text(&report.stack),
               remark, '\0');

    bool sent = !message.failed && helper_write(socket, buf_span(&message));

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
    const struct inquiry *inquiry = owner;
    struct capture capture;

    capture_take(&capture, &inquiry->subject);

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

static void release(struct inquiry *inquiry)
{
    if (inquiry->released)
        return;
    inquiry->released = true;
    if (inquiry->hooks->released != NULL)
        inquiry->hooks->released(inquiry->owner);
}

static void deal_turns(struct inquiries *inquiries)
{
    struct inquiry *inquiry;

    TAILQ_FOREACH (inquiry, &inquiries->list, entry) {
        if (inquiries->naming == NAMING_MAX)
            return;
        if (inquiry->stage == STAGE_WAITING) {
            inquiry->stage = STAGE_NAMING;
            inquiries->naming++;
            helper_nudge(inquiry->helper, NAMING_LIMIT_NS);
        }
    }
}

static void finish(struct inquiry *inquiry, const char *stack, const char *place)
{
    struct inquiries *inquiries = inquiry->set;

    if (inquiry->stage == STAGE_NAMING)
        inquiries->naming--;
    inquiry->stage = STAGE_CAPTURING; /* no turn is dealt to it from here on */
    release(inquiry);
    inquiry->hooks->finished(inquiry->owner, stack, place);
    inquiry_free(inquiry);
    deal_turns(inquiries);
}

static void on_heard(void *owner, struct span output)
{
    struct inquiry *inquiry = owner;
    const char *place;
    const char *stack;

    if (inquiry->stage != STAGE_CAPTURING || !next_report(&output, &place, &stack))
        return;
    inquiry->stage = STAGE_WAITING;
    release(inquiry);
    deal_turns(inquiry->set);
}

static void on_ended(void *owner, struct span output)
{
    const char *stack = NO_STACK "the helper that takes stacks failed or ran out of time\n";
    const char *place = "";

    while (next_report(&output, &place, &stack))
        continue;
    finish(owner, stack, place);
}

static void finish_unstarted(struct inquiry *inquiry)
{
    char *stack = inquiry->start_errno == EBUSY
                      ? xasprintf(NO_STACK "%d others were being taken already\n", HELPERS_MAX)
                      : xasprintf(NO_STACK "the helper that takes stacks could not start (%s)\n",
                                  strerror(inquiry->start_errno));

    finish(inquiry, stack, "");
    free(stack);
}

static void on_patience(struct ev_loop *loop UNUSED, ev_timer *watcher, int events UNUSED)
{
    struct inquiry *inquiry = CONTAINER_OF(watcher, struct inquiry, patience);

    if (inquiry->helper == NULL)
        finish_unstarted(inquiry);
    else
        release(inquiry);
}

struct inquiry *inquiry_start(struct inquiries *inquiries, const struct subject *subject,
                              const struct inquiry_hooks *hooks, void *owner)
{
    struct inquiry *inquiry = xcalloc(1, sizeof(*inquiry));
    const struct helper_task task = {
        .owner = inquiry,
        .keep_fd = subject->memory_fd,
        .limit_ns = TURN_WAIT_NS,
        .output_max = 3 * REPORT_STACK_MAX,
        .work = investigate,
        .heard = on_heard,
        .ended = on_ended,
    };

    *inquiry =
        (struct inquiry){.set = inquiries, .subject = *subject, .hooks = hooks, .owner = owner};
    TAILQ_INSERT_TAIL(&inquiries->list, inquiry, entry);
    inquiry->helper = helper_start(inquiries->helpers, &task);
    inquiry->start_errno = errno;
    ev_timer_init(&inquiry->patience, on_patience,
                  inquiry->helper != NULL ? clock_seconds(EVIDENCE_LIMIT_NS) : 0, 0);
    ev_timer_start(inquiries->loop, &inquiry->patience);
    return inquiry;
}

void inquiry_hurry(struct inquiry *inquiry)
{
    TAILQ_REMOVE(&inquiry->set->list, inquiry, entry);
    TAILQ_INSERT_HEAD(&inquiry->set->list, inquiry, entry);
}

void inquiries_finish(struct inquiries *inquiries, int64_t deadline_ns)
{
    helpers_finish(inquiries->helpers, deadline_ns);
    for (struct inquiry *inquiry = TAILQ_FIRST(&inquiries->list), *next; inquiry != NULL;
         inquiry = next) {
        next = TAILQ_NEXT(inquiry, entry);
        finish_unstarted(inquiry);
    }
}

struct helpers *inquiries_helpers(const struct inquiries *inquiries)
{
    return inquiries->helpers;
}
