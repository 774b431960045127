/* link.h: the bridge's connection to NATS, as its loop sees it. Nothing here blocks: every libnats
 * call that can is made by the I/O thread. */
#ifndef MW_SERVICES_NATS_LINK_H
#define MW_SERVICES_NATS_LINK_H

#include <nats/nats.h>

#include "base/buf.h"
#include "wire/endpoint.h"

#define LEAVE_PATIENCE_S 1 /* for NATS to confirm that it sends a closing bridge no more calls */

/* Runs on the loop, and is only lent the message. */
typedef void link_receiver(natsMsg *message);

struct publication {
    const char *subject;
    const char *reply;                /* or NULL */
    const char *header, *header_text; /* or NULL; the name must be a literal */
    const void *data;
    size_t size;
    const char *counter; /* or NULL: a further header, also a literal, whose text is `count` */
    uint64_t count;

    /* Unless NULL, runs on the loop if max_payload has been lowered since link_fits was asked. */
    void (*on_too_large)(const struct publication *what);

    /* Unless NULL, runs before that in the I/O thread, and turns a copy of the publication into
     * one that takes its place in the order. `data` starts empty. */
    void (*stand_in)(struct publication *what, struct buf *data);
};

/* Before link_open: a subscription that lasts, through every reconnection. Takes the subject. */
void link_listen(char *subject, link_receiver *receiver);

/* `on_call` is not lent its message, but must destroy it. `on_change` runs on the loop after the
 * connection has come or gone. False after mw_boot_error. */
bool link_open(link_receiver *on_call, void (*on_change)(void));
void link_close(void);

/* Connects anew if the settings, or the files that they name, have changed for the connection. */
void link_reload(void);

bool link_is_up(void);

/* Why it is not; empty while it is, and until the first attempt has failed. */
struct endpoint_text link_trouble(void);

/* The most that a message's data may take. NATS does not say when a reload has raised that, so a
 * size that does not fit makes the link ask again. */
size_t link_max_payload(void);
bool link_fits(size_t size);

/* Makes these, each followed by a NUL, our subjects in the queue group. Messages that were on their
 * way to the others still arrive. */
void link_join(struct span subjects);
bool link_is_in_group(void); /* or something has yet to arrive */

/* False while much waits to be sent: what can wait should, and leave the rest for replies. */
bool link_has_room(void);

/* These keep their order, and wait out an outage. What cannot be sent or kept is dropped and
 * counted in the log, as NATS would. The second empties `data`, and sends that in place of the
 * publication's. */
void link_publish(const struct publication *what);
void link_publish_buffer(const struct publication *what, struct buf *data);

#endif
