/* json_refusal.c: say that JSON cannot hold a result, an error's data or an event, in the same way
 * to every reader. */
#include "base/text.h"
#include "wire/json_stream.h"
#include "wire/message.h"
#include "wire/pack.h"
#include "wire/read.h"

void json_pack_stand_in(struct buf *out, struct span error, const char *why)
{
    const struct span said = member_text(error, "message");
    struct buf message = {0}, rest = {0};

    if (error.size > 0) {
        buf_append(&message, said.data, said.size);
        buf_printf(&message, " (its data %s, and was left out)", why);
        pack_map_without(&rest, error, "data", 0);
        pack_map_without(out, buf_span(&rest), "message", 1);
        pack_text(out, "message");
        pack_repaired(out, buf_span(&message));
    } else {
        buf_printf(&message, "the result %s", why);
        error_pack(out, &(struct wire_error){MW_HANDLER, true, buf_span(&message),
                                             .type = span_of("bad_result")});
    }
    out->failed |= message.failed || rest.failed;
    buf_release(&message);
    buf_release(&rest);
}

void json_explain_gap(struct buf *json, struct span tag, const char *why, unsigned flags)
{
    const char *space = (flags & MW_JSON_COMPACT) != 0 ? "" : " ";
    struct buf sentence = {0};

    buf_printf(&sentence, "the event \"%.*s\" %s", (int)tag.size, tag.data, why);
    buf_printf(json, ",%s\"error\":%s", space, space);
    text_quote(json, buf_span(&sentence));
    buf_release(&sentence);
}
