/* pulse.c: see pulse.h. Runs in the bridge.
 *
 * A caller that has given up answers a pulse, and for one that has gone, NATS does. */
#include "services/nats/pulse.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "services/nats/link.h"
#include "services/nats/protocol.h"
#include "services/nats/unique.h"

/* A reply subject that NATS has put in place of one in another account. Unless the export says
 * otherwise it carries a single message, so the first pulse comes as late as our clients bear. */
#define IMPORTED_PREFIX "_R_."
#define IMPORTED_DELAY_NS (8 * SECOND)

enum {
    UNHEARD_MAX = 3, /* a cluster that is mending a route knows of nobody for a moment */
};

static struct {
    struct unique inbox;
    struct pulse *by_reply;
    void (*cancel)(struct pulse *pulse);
} pulses;

static void on_answer(natsMsg *message)
{
    struct pulse *pulse;

    HASH_FIND_STR(pulses.by_reply, natsMsg_GetSubject(message), pulse);
    if (pulse == NULL)
        return;
    pulse->was_unheard = natsMsg_IsNoResponders(message);
    if (!pulse->was_unheard || pulse->unheard + 1 >= UNHEARD_MAX)
        pulses.cancel(pulse);
}

void pulse_open(void (*cancel)(struct pulse *pulse))
{
    pulses.cancel = cancel;
    pulses.inbox = unique_create();
    link_listen(xasprintf(CANCEL_INBOX "%s.*", pulses.inbox.text), on_answer);
}

void pulse_start(struct pulse *pulse, const char *subject, bool may_cancel, int64_t now_ns)
{
    const bool is_imported = strncmp(subject, IMPORTED_PREFIX, strlen(IMPORTED_PREFIX)) == 0;

    *pulse =
        (struct pulse){subject, now_ns + (is_imported ? IMPORTED_DELAY_NS : PULSE_NS), may_cancel};
}

void pulse_tick(struct pulse *pulse, int64_t now_ns)
{
    if (pulse->subject == NULL || now_ns < pulse->due_ns)
        return;
    if (pulse->may_cancel && pulse->reply == NULL) {
        pulse->reply = xasprintf(CANCEL_INBOX "%s.%s", pulses.inbox.text, unique_create().text);
        HASH_ADD_STR(pulses.by_reply, reply, pulse);
    }
    pulse->unheard = pulse->was_unheard ? pulse->unheard + 1 : 0;
    pulse->was_unheard = false;
    pulse->due_ns = now_ns + PULSE_NS;
    link_publish(&(struct publication){pulse->subject, pulse->reply});
}

void pulse_stop(struct pulse *pulse)
{
    if (pulse->reply != NULL)
        HASH_DELETE(hh, pulses.by_reply, pulse);
    free(pulse->reply);
    *pulse = (struct pulse){0};
}
