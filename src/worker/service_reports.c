/* service_reports.c: tell the supervisor what a service cannot do now, and what jobs wait in it.
 * Runs in a service's worker. Owns the last trouble of each of its parts. */
#include "worker/service_reports.h"

#include <mwpool/service.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "channel/child.h"
#include "worker/runtime.h"

struct part {
    const char *name;
    char *trouble; /* or NULL */
    struct part *next;
};

static struct part *parts;
static bool is_untold;
static void (*report_jobs)(void);

static struct part *part_named(const char *name)
{
    struct part **place = &parts;

    while (*place != NULL && strcmp((*place)->name, name) != 0)
        place = &(*place)->next;
    if (*place == NULL) {
        *place = xmalloc(sizeof(**place));
        **place = (struct part){name};
    }
    return *place;
}

static bool tell(void)
{
    struct buf all = {0};

    for (const struct part *part = parts; part != NULL; part = part->next) {
        if (part->trouble == NULL)
            continue;
        buf_printf(&all, "%s", all.size > 0 ? "; " : "");
        text_repair(&all, span_of(part->trouble));
    }

    const struct link_message message = {.type = FROM_SERVICE_TROUBLE, .body = buf_span(&all)};
    const bool sent = !all.failed && link_send(runtime.link, &message);
    buf_release(&all);
    return sent;
}

void mw_service_set_trouble(const char *name, const char *trouble)
{
    if (!runtime_admits(__func__, MAIN_THREAD))
        return;

    struct part *part = part_named(name);
    if (trouble != NULL ? part->trouble == NULL || strcmp(part->trouble, trouble) != 0
                        : part->trouble != NULL) {
        free(part->trouble);
        part->trouble = trouble != NULL ? xstrdup(trouble) : NULL;
        is_untold = true;
    }
    is_untold = is_untold && !tell();
}

struct gateway_figures *mw_service_figures(void)
{
    return &runtime.page->gateway;
}

void mw_service_report_jobs(msgpack_object_bin waiting)
{
    /* If it is lost, the next one makes up for it. */
    if (runtime_admits(__func__, MAIN_THREAD))
        (void)link_send(runtime.link, &(struct link_message){.type = FROM_SERVICE_JOBS,
                                                             .body = {waiting.ptr, waiting.size}});
}

void mw_service_on_jobs_asked(void (*report)(void))
{
    report_jobs = report;
}

void service_reports_answer_ask(void)
{
    if (report_jobs != NULL && runtime.stage == STAGE_SERVING)
        report_jobs();
    else
        mw_service_report_jobs((msgpack_object_bin){0});
}
