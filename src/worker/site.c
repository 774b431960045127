/* site.c: how long a site's requests may last: lingering, their endings, and the worker's parting.
 * Runs in a worker. The router keeps all of these times. */
#include "worker/site.h"

#include <mwpool/service.h>

#include "worker/outbox.h"
#include "worker/request.h"

static void (*on_parting)(void);
static bool is_parting;

void mw_service_linger(struct mw_request *handle)
{
    struct request *request = request_lock_site(handle, __func__, ANY_THREAD);

    if (request == NULL)
        return;
    if (!request->method->deferred) {
        refuse(MW_DENIED, "%s: only a deferred request can linger", __func__);
    } else if (!request->lingers) {
        request->lingers = true;
        runtime.page->lingering++;
        outbox_send(RECORD_LINGER, request->attempt, NULL, 0);
    }
    runtime_unlock();
}

static enum mw_ending ending_of(const struct request *request)
{
    if (request == NULL || request->overdue)
        return MW_ENDING_OVERDUE;
    return request->cancelled ? MW_ENDING_CALLER_LEFT : MW_ENDING_NONE;
}

enum mw_ending mw_service_ending(struct mw_request *handle)
{
    if (!runtime_admits(__func__, ANY_THREAD))
        return MW_ENDING_OVERDUE;
    runtime_lock();
    inbox_collect();

    const enum mw_ending ending = ending_of(request_find(handle));
    runtime_unlock();
    return ending;
}

static void deliver_parting(struct delivery *delivery UNUSED)
{
    if (on_parting == NULL)
        return;
    request_enter_callback(NULL);
    on_parting();
    request_leave_callback();
}

void site_note_parting(void)
{
    static struct delivery parting = {deliver_parting};

    if (!is_parting)
        inbox_post(&parting);
    is_parting = true;
}

void mw_service_on_parting(void (*parting)(void))
{
    on_parting = parting;
}
