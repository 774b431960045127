/* argument.c: find the arguments of a call to a built-in method. */
#include "router/builtin/builtin.h"
#include "wire/read.h"

bool argument_find(const struct call *call, uint32_t position, const char *name, struct span *value)
{
    struct span rest = call->params;
    uint32_t count;

    if (!read_array(&rest, &count))
        return read_member(call->params, name, value);
    for (uint32_t i = 0; i < count && read_value(&rest, value); i++)
        if (i == position)
            return true;
    return false;
}

bool argument_is_true(const struct call *call, uint32_t position, const char *name)
{
    struct span value;

    return argument_find(call, position, name, &value) && span_is(value, "\xc3");
}
