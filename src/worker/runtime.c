/* runtime.c: the state that a template or a worker shares, and how it reports failure. */
#include "worker/runtime.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "channel/child.h"
#include "worker/pool_settings.h"

#define TELL_PATIENCE_NS (5 * SECOND)
#define YEAR_MS (INT64_C(365) * 24 * 3600 * 1000)
#define BOOT_ERROR_MAX (64 * KIB)

static struct status_page no_page;
static _Thread_local bool is_main_thread;
static _Thread_local char last_error[512];
static struct buf boot_error;
static pthread_cond_t news;
static bool has_news_listeners;

struct runtime runtime = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .link_fd = -1,
    .page = &no_page,
    .nudge_fd = -1,
};

void runtime_claim_main_thread(void)
{
    is_main_thread = true;
}

bool runtime_on_main_thread(void)
{
    return is_main_thread;
}

static void on_link_message(void *owner UNUSED, struct link_message *message)
{
    runtime.hear(message);
}

void runtime_open_link(int fd)
{
    runtime.link_fd = fd;
    runtime.link = link_create(fd, on_link_message, NULL);
}

void runtime_drop_page(void)
{
    runtime.page = &no_page;
}

void runtime_release(void)
{
    if (runtime.host.release != NULL)
        runtime.host.release();
}

void runtime_acquire(void)
{
    if (runtime.host.acquire != NULL)
        runtime.host.acquire();
}

void runtime_nudge(void)
{
    int saved = errno;

    (void)eventfd_write(runtime.nudge_fd, 1); /* fails only when it is readable already */
    errno = saved;
}

void runtime_clear_nudge(void)
{
    eventfd_t count;

    (void)eventfd_read(runtime.nudge_fd, &count); /* fails only when it is clear already */
}

/* None of these can fail, but for the deadline. */
void runtime_await_news(int64_t deadline_ns)
{
    if (!has_news_listeners) {
        pthread_condattr_t attributes;

        (void)pthread_condattr_init(&attributes);
        (void)pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
        (void)pthread_cond_init(&news, &attributes);
        (void)pthread_condattr_destroy(&attributes);
        has_news_listeners = true;
    }
    (void)pthread_cond_timedwait(&news, &runtime.lock,
                                 &(struct timespec){deadline_ns / SECOND, deadline_ns % SECOND});
}

void runtime_tell_threads(void)
{
    if (has_news_listeners)
        (void)pthread_cond_broadcast(&news); /* it cannot fail */
}

void runtime_step(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    (void)vsnprintf(runtime.page->step, sizeof(runtime.page->step), format, args);
    va_end(args);
    page_stamp(runtime.page, 0, clock_now_ns());
}

void mw_host_step(const char *text)
{
    text_copy(runtime.page->step, sizeof(runtime.page->step), span_of(text));
}

void mw_host_take_time(void)
{
    page_stamp(runtime.page, 0, NEVER);
}

bool runtime_set_variable(const char *name, const char *value)
{
    if (runtime.host.set_variable != NULL)
        return runtime.host.set_variable(name, value);
    if ((value != NULL ? setenv(name, value, 1) : unsetenv(name)) == 0)
        return true;
    mw_boot_error("cannot set $%s: %s", name, strerror(errno));
    return false;
}

bool runtime_set_number(const char *name, long number)
{
    char text[24];

    (void)snprintf(text, sizeof(text), "%ld", number);
    return runtime_set_variable(name, text);
}

void runtime_finish_host(void)
{
    if (runtime.host.finish == NULL)
        return;
    runtime_step("exiting");
    runtime.host.finish();
    runtime_leave_if_stray();
}

void runtime_check_channel(enum channel_result result)
{
    if (result != CHANNEL_CORRUPT)
        return;
    log_error("something in this worker has overwritten its channel; exiting");
    _exit(EX_SOFTWARE);
}

void runtime_leave_if_stray(void)
{
    if (runtime.stray)
        _exit(EXIT_SUCCESS);
}

bool mw_host_is_stray(void)
{
    return runtime.stray;
}

/* Through a copy, since the last error may be one of the arguments. */
PRINTF_LIKE(1, 0) static void set_last_error(const char *format, va_list args)
{
    char text[sizeof(last_error)];

    (void)vsnprintf(text, sizeof(text), format, args);
    memcpy(last_error, text, strlen(text) + 1);
}

enum mw_code explain(enum mw_code code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    set_last_error(format, args);
    va_end(args);
    return code;
}

enum mw_code refuse(enum mw_code code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    set_last_error(format, args);
    va_end(args);
    log_warning("%s", last_error);
    return code;
}

const char *mw_last_error(void)
{
    return last_error;
}

static bool allows_other_threads(enum caller_rule rule)
{
    return rule == ANY_THREAD ||
           (pool_settings.site && (rule == VIEW_THREAD || rule == VIEW_MAY_BLOCK));
}

bool runtime_admits(const char *function, enum caller_rule rule)
{
    const char *where;

    if (runtime.stray)
        where = "in a forked child";
    else if (runtime.stage == STAGE_TEMPLATE)
        where = "in the template, before any worker is forked";
    else if (!is_main_thread && !allows_other_threads(rule))
        where = "from another thread than the worker's main one";
    else if ((rule == MAY_BLOCK || rule == VIEW_MAY_BLOCK) && runtime.stage == STAGE_BOOTING)
        where = "before the worker is ready, because it blocks";
    else
        return true;
    refuse(MW_DENIED, "%s cannot be used %s", function, where);
    return false;
}

int64_t user_ms_to_ns(int64_t span_ms)
{
    return CLAMP(span_ms, 0, YEAR_MS) * MILLISECOND;
}

bool name_is_valid(const char *text, size_t limit)
{
    size_t size = text != NULL ? strnlen(text, limit + 1) : 0;

    return size > 0 && size <= limit && text_is_utf8((struct span){text, size});
}

void mw_boot_error(const char *format, ...)
{
    struct buf text = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    explain(MW_UNAVAILABLE, "%s", buf_text(&text));
    if (boot_has_failed()) { /* the first reason is the cause */
        buf_release(&text);
        return;
    }
    boot_error = text;
    if (boot_error.size == 0)
        buf_printf(&boot_error, "no reason was given");
}

bool boot_has_failed(void)
{
    return boot_error.size > 0;
}

void boot_blame(const char *format, ...)
{
    struct buf text = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);
    if (boot_has_failed())
        buf_printf(&text, ": %s", buf_text(&boot_error));
    buf_release(&boot_error);
    boot_error = text;
}

void boot_report_failure(void)
{
    struct span reason = {boot_error.data, MIN(boot_error.size, BOOT_ERROR_MAX)};

    if (!runtime_tell(FROM_CHILD_FAILED, (struct span){0}, reason))
        log_error("cannot boot: %s", buf_text(&boot_error));
}

bool runtime_tell(uint32_t type, struct span head, struct span body)
{
    if (link_send(runtime.link, &(struct link_message){.type = type, .head = head, .body = body}) &&
        link_flush(runtime.link, clock_now_ns() + TELL_PATIENCE_NS))
        return true;
    mw_boot_error("cannot reach the supervisor");
    return false;
}
