/* traceback.c: copy a stored error, or one of the server's events, without its traceback. */
#include "wire/traceback.h"

#include "wire/message.h"
#include "wire/pack.h"
#include "wire/read.h"

static struct span contents_of(const struct buf *space)
{
    return space->failed ? (struct span){0} : buf_span(space);
}

struct span traceback_leave_out_of_error(struct buf *space, struct span error)
{
    if (member_value(error, "traceback").size == 0)
        return error;
    pack_map_without(space, error, "traceback", 0);
    return contents_of(space);
}

struct span traceback_leave_out_of_event(struct buf *space, const char *tag, struct span data)
{
    if (strcmp(tag, INCIDENT_TAG) == 0) {
        pack_map_without(space, data, "place", 1);
        pack_key_text(space, "place", NULL);
    } else if (strcmp(tag, RELOAD_TAG) == 0 && member_text(data, "reason").size > 0) {
        pack_map_without(space, data, "reason", 1);
        pack_text(space, "reason");
        pack_str(space, traceback_headline(member_text(data, "reason")));
    } else {
        return data;
    }
    return contents_of(space);
}
