/* admin.c: the admin methods that only the supervisor can answer. Their arguments are checked
 * here and passed on as plain numbers and names, so that it never parses a client's bytes. */
#include "base/text.h"
#include "router/builtin/builtin.h"
#include "wire/read.h"

/* True also if the argument is missing or nil, which leaves the name empty. */
static bool take_name(const struct call *call, const char *key, struct ask *ask)
{
    struct span value;
    struct span name;

    if (!argument_find(call, 0, key, &value) || read_nil(&value))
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

    if (!argument_find(call, position, key, &value) || !read_uint(&value, &wide) ||
        wide > INT32_MAX)
        return false;
    *number = (uint32_t)wide;
    return true;
}

void admin_incidents(const struct call *call)
{
    struct ask ask = {.kind = ASK_INCIDENTS};

    if (take_name(call, "id", &ask))
        admit_ask(call, ask);
    else
        admit_refusal(call, MW_BAD_REQUEST, "pool.incidents takes nothing, or an incident's id");
}

void admin_stack(const struct call *call)
{
    struct ask ask = {.kind = ASK_STACK};

    if (take_number(call, 0, "pid", &ask.number))
        admit_ask(call, ask);
    else
        admit_refusal(call, MW_BAD_REQUEST, "pool.stack takes a worker's pid");
}

void admin_reload(const struct call *call)
{
    admit_ask(call, (struct ask){.kind = ASK_RELOAD});
}

void admin_scale(const struct call *call)
{
    struct ask ask = {.kind = ASK_SCALE};
    uint32_t first = take_name(call, "pool", &ask) ? 1 : 0;
    struct span extra;

    bool valid = take_number(call, first, "workers", &ask.number);
    ask.upto = ask.number;
    if (argument_find(call, first + 1, "max", &extra))
        valid = valid && take_number(call, first + 1, "max", &ask.upto);
    if (valid)
        admit_ask(call, ask);
    else
        admit_refusal(call, MW_BAD_REQUEST,
                      "pool.scale takes [workers], [pool, workers] or [pool, workers, max]");
}

void admin_stop(const struct call *call)
{
    admit_ask(call, (struct ask){.kind = ASK_STOP});
}
