/* api_loop.c: the public functions that put a client on the user's loop. Runs in libmwpool. */
#include "base/clock.h"
#include "client/handle.h"

static int loop_fd(struct core *core)
{
    int fd = core_loop_fd(core);

    if (fd < 0)
        client_fail(MW_OVERLOADED, "cannot make the client's descriptor: %m");
    return fd;
}

int mw_client_fd(struct mw_client *client)
{
    struct core *core;

    if (client_enter(client, &core) != MW_OK)
        return -1;

    int fd = loop_fd(core);
    client_leave(core);
    return fd;
}

short mw_client_events(UNUSED struct mw_client *client)
{
    return POLLIN; /* an epoll set is readable whatever its members are ready for */
}

int mw_client_timeout(struct mw_client *client)
{
    struct core *core;

    if (client_enter(client, &core) != MW_OK)
        return -1;

    int64_t due_ns = core_step_due_ns(core);
    client_leave(core);
    return due_ns == NEVER ? -1 : clock_poll_ms(due_ns);
}

void mw_client_step(struct mw_client *client)
{
    struct core *core;

    if (client_enter(client, &core) == MW_OK && core_step(core))
        client_leave(core);
}

/* The timer is inside the descriptor, so this one watcher is all that libev needs. */
static void on_ready(struct ev_loop *loop, ev_io *watcher, UNUSED int events)
{
    struct core *core = CONTAINER_OF(watcher, struct core, watcher);

    if (core_is_inherited(core))
        ev_io_stop(loop, watcher);
    else
        mw_client_step(core->client);
}

enum mw_code mw_client_attach(struct mw_client *client, struct ev_loop *loop)
{
    struct core *core;
    enum mw_code code = client_enter(client, &core);

    if (code != MW_OK)
        return code;
    if (core->loop != NULL)
        ev_io_stop(core->loop, &core->watcher);
    core->loop = NULL;

    int fd = loop != NULL ? loop_fd(core) : -1;
    if (fd >= 0) {
        core->loop = loop;
        ev_io_init(&core->watcher, on_ready, fd, EV_READ);
        ev_io_start(loop, &core->watcher);
    }
    client_leave(core);
    return loop != NULL && fd < 0 ? MW_OVERLOADED : MW_OK;
}
