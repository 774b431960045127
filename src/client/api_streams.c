/* api_streams.c: the public functions that read a stream which has been started. Runs in
 * libmwpool. */
#include "base/clock.h"
#include "client/handle.h"

/* Waiters go by id, because another thread may close the stream meanwhile. */
static bool has_next(struct core *core, void *id)
{
    struct reader *found = readers_find(&core->readers, *(uint32_t *)id);

    return found == NULL || found->callback != NULL || readers_can_take(found);
}

static struct mw_answer *next_item(struct core *core, uint32_t stream)
{
    core_await(core, has_next, &stream);

    struct reader *found = readers_find(&core->readers, stream);
    if (found == NULL && core->closed)
        return answer_failure(MW_CANCELLED, true, "the client was closed");
    if (found == NULL)
        return answer_failure(MW_CANCELLED, true,
                              "the stream has ended or been closed, or was begun before a fork");
    if (found->callback != NULL)
        return answer_failure(MW_BAD_REQUEST, true, "this stream's items go to its callback");
    return core_take_item(core, found);
}

struct mw_answer *mw_client_next_item(struct mw_client *client, uint32_t stream)
{
    struct core *core;
    enum mw_code code = client_enter(client, &core);

    if (code != MW_OK)
        return answer_failure(code, true, "%s", mw_client_error());

    struct mw_answer *next = next_item(core, stream);
    client_leave(core);
    return next;
}

void mw_client_pause_stream(struct mw_client *client, uint32_t stream, bool paused)
{
    struct core *core;

    if (client_enter(client, &core) != MW_OK)
        return;

    struct reader *found = readers_find(&core->readers, stream);
    if (found != NULL)
        readers_pause(found, paused);
    client_leave(core);
}

void mw_client_close_stream(struct mw_client *client, uint32_t stream)
{
    struct core *core;

    if (client_enter(client, &core) != MW_OK)
        return;

    struct reader *found = readers_find(&core->readers, stream);
    if (found != NULL) {
        readers_remove(found);
        core_send_soon(core, clock_now_ns());
    }
    client_leave(core);
}
