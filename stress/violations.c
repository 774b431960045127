/* violations.c: keep the violations. */
#include "violations.h"

#include "base/text.h"
#include "connection.h"
#include "run.h"

enum {
    KEPT_OF_A_KIND = 5,
    DETAIL_MAX = 1000,
};

static const char *const names[] = {
    [VIOLATION_MISSING] = "missing_answer",
    [VIOLATION_REPEATED] = "repeated_answer",
    [VIOLATION_LATE] = "late_answer",
    [VIOLATION_WRONG] = "wrong_answer",
    [VIOLATION_LOST_ITEM] = "lost_item",
    [VIOLATION_REPEATED_ITEM] = "repeated_item",
    [VIOLATION_REORDERED_ITEM] = "reordered_item",
    [VIOLATION_MISDELIVERED_ITEM] = "misdelivered_item",
    [VIOLATION_OVERRUN] = "stream_overrun",
    [VIOLATION_FALSE_UNSTARTED] = "false_not_started",
    [VIOLATION_RAN_TWICE] = "second_run",
    [VIOLATION_UNEXPLAINED] = "unexplained_failure",
    [VIOLATION_LEFT_PROCESS] = "process_left",
    [VIOLATION_LEFT_SOCKET] = "socket_left",
    [VIOLATION_MEMORY] = "memory_growth",
    [VIOLATION_DESCRIPTORS] = "descriptor_growth",
    [VIOLATION_RESOURCE] = "bad_close",
    [VIOLATION_RELOAD] = "bad_reload",
    [VIOLATION_LOST_JOB] = "lost_job",
    [VIOLATION_SERVER] = "server_failure",
};

static uint64_t total, by_kind[COUNT_OF(names)];

json_t *violations_list(void)
{
    static json_t *list;

    if (list == NULL)
        list = json_array();
    return list;
}

uint64_t violations_count(void)
{
    return total;
}

void violations_add(enum violation kind, const struct request *request, const char *format, ...)
{
    struct buf plain = {0}, safe = {0};
    va_list args;

    total++;
    if (++by_kind[kind] > KEPT_OF_A_KIND)
        return;
    va_start(args, format);
    buf_vprintf(&plain, format, args);
    va_end(args);
    text_escape(&safe, text_prefix(buf_span(&plain), DETAIL_MAX));

    json_t *item = json_pack("{ss sf ss}", "kind", names[kind], "seconds",
                             clock_seconds(run.now_ns - run.started_ns), "detail", buf_text(&safe));
    if (request != NULL)
        json_object_update_new(item, json_pack("{sI ss ss}", "request", (json_int_t)request->serial,
                                               "method", request->spec.method->name, "transport",
                                               request->conn->kind->name));
    json_array_append_new(violations_list(), item);
    buf_release(&plain);
    buf_release(&safe);
}
