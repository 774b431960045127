/* link.h: the bridge's connection to NATS, as its loop sees it. Nothing here blocks: every libnats
 * call that can is made by the I/O thread. */
#ifndef MW_SERVICES_NATS_LINK_H
#define MW_SERVICES_NATS_LINK_H

#include <nats/nats.h>

#include "services/nats/old_body.h"

/* Runs on the loop, and is only lent the message. */
typedef void link_receiver(natsMsg *message);

struct publication {
    const char *subject;
    const char *reply;                /* or NULL */
    const char *header, *header_text; /* or NULL; the name must be a literal */
    const void *data;
    size_t size;
};

/* Before link_open: a subscription that lasts, through every reconnection. Takes the subject. */
void link_listen(char *subject, link_receiver *receiver);

/* `on_change` runs on the loop after the connection has come or gone. False after mw_boot_error. */
bool link_open(link_receiver *on_call, void (*on_change)(void));
void link_close(void);

bool link_is_up(void);

/* The most that a message's data may take. */
size_t link_max_payload(void);

/* Makes these, each followed by a NUL, our subjects in the queue group. Messages that were on their
 * way to the others still arrive. */
void link_join(const char *subjects, size_t size);

/* These keep their order. What cannot be sent is dropped and counted in the log, as NATS would. */
void link_publish(const struct publication *publication);
void link_reply(const char *subject, struct body body); /* takes the body */

#endif
