/* items.h: the items of one call, on their way to a live reply as lines or as server-sent events.
 * The head is sent only with the first text, so until then another reply may take its place. */
#ifndef MW_SERVICES_GATEWAY_ITEMS_H
#define MW_SERVICES_GATEWAY_ITEMS_H

#include "services/gateway/accept.h"
#include "services/gateway/http.h"

struct items;

enum items_state {
    ITEMS_OPEN,
    ITEMS_WRITTEN, /* the answer too */
    ITEMS_FAILED,  /* all that came before the failure is written */
};

struct items *items_create(struct http *http, enum stream_format format);
void items_destroy(struct items **items);

/* These copy what they are given. The caller bounds it, by items_backlog. */
void items_add(struct items *items, struct span item);
void items_end(struct items *items, const struct message *answer);

bool items_any(const struct items *items); /* whether one was ever added */

/* What waits to be written, in bytes of memory; and that with a cost for each item, so that a
 * handler of tiny ones does not run millions ahead of its reader. */
size_t items_held(const struct items *items);
size_t items_backlog(const struct items *items);

/* Call in each of the client's turns. It asks for another if it could do more. After ITEMS_FAILED,
 * `error` says why, and lasts as long as the items. */
enum items_state items_write(struct items *items, struct wire_error *error);

/* Writes this as the last line at once, in place of all that waits. */
void items_cut(struct items *items, const struct wire_error *error);

#endif
