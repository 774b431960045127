/* answer.h: make the answers and events that <mwpool/answer.h> reads. All bytes are copied, and
 * must have been scanned. Release with mw_answer_free and mw_event_free. */
#ifndef MW_WIRE_ANSWER_H
#define MW_WIRE_ANSWER_H

#include <mwpool/answer.h>

#include "base/buf.h"

/* `error` is an encoded error map or "CODE: message" string, or empty for a success. Like
 * answer_failure it never returns NULL: without memory it gives a constant MW_OVERLOADED error. */
struct mw_answer *answer_create(struct span error, struct span result);

/* A stream's item. Without memory it too gives that error, which must then end the stream. */
struct mw_answer *answer_create_item(struct span item);

/* An error made on the caller's own side. */
struct mw_answer *answer_failure(enum mw_code code, bool started, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Both return NULL if memory ran out. `data` is encoded. */
struct mw_event *event_create(struct span tag, struct span data);
struct mw_event *event_create_gap(uint64_t missed);

/* The encoded parts, as spans. Of a result and an error, one is empty. */
struct span answer_result_span(const struct mw_answer *answer);
struct span answer_error_span(const struct mw_answer *answer);
struct span event_data_span(const struct mw_event *event);

#endif
