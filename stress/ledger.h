/* ledger.h: the runner's own account of every request: what was sent, where, when, and what came
 * back. It is a ring, so a run of any length takes the same memory. */
#ifndef MW_STRESS_LEDGER_H
#define MW_STRESS_LEDGER_H

#include <mwpool/answer.h>
#include <sys/queue.h>

#include "base/buf.h"

struct lane;

enum {
    PADDING_MAX = 256 * 1024
};

enum nature {
    NATURE_ORDINARY,
    NATURE_MILD,  /* a fault that answers */
    NATURE_DIES,  /* a fault that ends its worker */
    NATURE_HANGS, /* a fault that only FAULT_TIMEOUT ends */
};

struct method {
    const char *name;
    enum nature nature;
    bool idempotent;
};

/* A request, as a scenario chooses it. */
struct order {
    const struct method *method;
    uint32_t argument;
    uint32_t padding;    /* bytes that must come back unchanged */
    int64_t deadline_ns; /* the caller's own, as a span; 0 for none */
};

enum entry_state {
    ENTRY_FREE,
    ENTRY_OPEN,
    ENTRY_ANSWERED,
    ENTRY_DROPPED, /* no answer is awaited any more */
};

struct entry {
    TAILQ_ENTRY(entry) link; /* among its lane's open entries, oldest first */
    struct lane *lane;
    struct order order;
    uint64_t serial; /* its low half is the msgid */
    int64_t sent_ns;
    int64_t intended_ns; /* latency counts from here */
    int64_t lost_ns;     /* run.lost_ns when it was sent */
    uint32_t call;       /* libmwpool's number for it */
    enum entry_state state;
    bool cancelled;
    bool said_unstarted;
};

void ledger_init(void);

struct entry *ledger_open(struct lane *lane, const struct order *order, int64_t intended_ns);

/* The entry's parameters, valid until the next call. */
struct span ledger_params(const struct entry *entry);

/* Takes one whole message from the wire. */
void ledger_receive(struct lane *lane, struct span bytes);

/* `error` is NULL after a success. */
void ledger_answer(struct lane *lane, uint32_t msgid, const struct mw_answer *error,
                   struct span result);

/* The lane's connection has gone: by our own doing, or else by the server's. */
void ledger_abandon(struct lane *lane);
void ledger_cut_off(struct lane *lane);

/* Gives up on the lane's entries that are far past their bound. */
void ledger_sweep(struct lane *lane);

bool ledger_is_settled(void);

/* The last check of every entry. Call it when no worker is left. */
void ledger_close(void);

#endif
