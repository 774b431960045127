/* admin.c: the admin methods that only the supervisor can answer. Their arguments are checked
 * here and passed on as plain numbers and names, so that it never parses a client's bytes. */
#include "base/text.h"
#include "router/core/internal.h"
#include "wire/read.h"

/* The supervisor bounds its own work, and a reload may take as long as boot_timeout allows. */
#define REPLY_WAIT_NS (30 * SECOND)
#define RELOAD_WAIT_NS (SECOND * 3600 * 24)

enum {
    ASKED_MAX = 256,
};

static void ask_supervisor(const struct call *call, struct ask ask)
{
    struct core *core = call->client->core;

    if (core->finished) {
        admit_refusal(call, MW_UNAVAILABLE, "the server has stopped");
        return;
    }
    if (core->asked_count >= ASKED_MAX) {
        admit_refusal(call, MW_OVERLOADED, "%d admin requests are already waiting", ASKED_MAX);
        return;
    }
    core->accepted++;
    struct request *request = request_create(call);
    request->state = REQUEST_ASKED;
    request->queue_deadline_ns =
        core->now_ns + (ask.kind == ASK_RELOAD ? RELOAD_WAIT_NS : REPLY_WAIT_NS);
    TAILQ_INSERT_TAIL(&core->asked, request, entry);
    core->asked_count++;
    deadline_update(core, request);
    ask.id = request->id;
    core->tell(core, FROM_ROUTER_ASK, SPAN_OF(ask), NO_SPAN);
}

void admin_take_reply(struct core *core, const struct ask_reply *reply, struct span body)
{
    struct wire_error error = {.code = reply->code, .started = true, .message = body};
    struct request *request;

    TAILQ_FOREACH (request, &core->asked, entry) {
        if (request->id != reply->id)
            continue;
        admin_forget(core, request);
        request_answer(request, reply->code == MW_OK ? NULL : &error, body);
        return;
    }
}

void admin_forget(struct core *core, struct request *request)
{
    TAILQ_REMOVE(&core->asked, request, entry);
    core->asked_count--;
    request->state = REQUEST_LOOSE;
}

/* True also if the argument is missing or nil, which leaves the name empty. */
static bool take_name(const struct call *call, const char *key, struct ask *ask)
{
    struct span value;
    struct span name;

    if (!builtin_argument(call, 0, key, &value) || read_nil(&value))
        return true;
    if (!read_str(&value, &name) || name.size >= sizeof(ask->name))
        return false;
    text_copy(ask->name, sizeof(ask->name), name);
    return true;
}

static bool take_number(const struct call *call, uint32_t position, const char *key,
                        uint32_t *number)
{
    struct span value;
    uint64_t wide;

    if (!builtin_argument(call, position, key, &value) || !read_uint(&value, &wide) ||
        wide > INT32_MAX)
        return false;
    *number = (uint32_t)wide;
    return true;
}

void admin_incidents(const struct call *call)
{
    struct ask ask = {.kind = ASK_INCIDENTS};

    if (take_name(call, "id", &ask))
        ask_supervisor(call, ask);
    else
        admit_refusal(call, MW_BAD_REQUEST, "pool.incidents takes nothing, or an incident's id");
}

void admin_stack(const struct call *call)
{
    struct ask ask = {.kind = ASK_STACK};

    if (take_number(call, 0, "pid", &ask.number))
        ask_supervisor(call, ask);
    else
        admit_refusal(call, MW_BAD_REQUEST, "pool.stack takes a worker's pid");
}

void admin_reload(const struct call *call)
{
    ask_supervisor(call, (struct ask){.kind = ASK_RELOAD});
}

void admin_scale(const struct call *call)
{
    struct ask ask = {.kind = ASK_SCALE};
    uint32_t first = take_name(call, "pool", &ask) ? 1 : 0;
    struct span extra;

    bool valid = take_number(call, first, "workers", &ask.number);
    ask.upto = ask.number;
    if (builtin_argument(call, first + 1, "max", &extra))
        valid = valid && take_number(call, first + 1, "max", &ask.upto);
    if (valid)
        ask_supervisor(call, ask);
    else
        admit_refusal(call, MW_BAD_REQUEST,
                      "pool.scale takes [workers], [pool, workers] or [pool, workers, max]");
}

void admin_stop(const struct call *call)
{
    ask_supervisor(call, (struct ask){.kind = ASK_STOP});
}
