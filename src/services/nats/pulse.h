/* pulse.h: show a caller that its call is still in hand, and learn when it has given up. */
#ifndef MW_SERVICES_NATS_PULSE_H
#define MW_SERVICES_NATS_PULSE_H

#include <stdbool.h>
#include <stdint.h>
#include <uthash.h>

/* Part of a call. A zeroed one does nothing. */
struct pulse {
    const char *subject;
    int64_t due_ns;
    bool may_cancel;
    char *reply;      /* which only its caller can know; NULL until the first is sent */
    bool was_unheard; /* NATS has said of the last that nobody listens */
    unsigned unheard; /* so many in a row, before that one */
    UT_hash_handle hh;
};

/* Before link_open. `cancel` may run more than once for a call, and may stop its pulse. */
void pulse_open(void (*cancel)(struct pulse *pulse));

/* Borrows `subject`. */
void pulse_start(struct pulse *pulse, const char *subject, bool may_cancel, int64_t now_ns);
void pulse_tick(struct pulse *pulse, int64_t now_ns);
void pulse_stop(struct pulse *pulse);

#endif
