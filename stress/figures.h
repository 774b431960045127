/* figures.h: what the run measured. Every form of the report is made from figures_to_json. */
#ifndef MW_STRESS_FIGURES_H
#define MW_STRESS_FIGURES_H

#include <jansson.h>

#include "ledger.h"

struct figures {
    uint64_t sent, succeeded, failed;
    uint64_t cut_off;      /* by the end of their router */
    uint64_t disconnected; /* those of them that libmwpool reported so */
    uint64_t abandoned;    /* by a hang-up of our own */
    uint64_t unsent;
    uint64_t faults, starts;
    uint32_t connections; /* the most at once */
    bool growth_checked;
    int64_t last_served_ns; /* when the newest request that has succeeded was sent */
};

extern struct figures figures;

/* `error` is NULL after a success. */
void figures_add_answer(const struct entry *entry, const struct mw_answer *error);

void figures_add_fault(const char *name);

/* An event to show on the charts. The name must last. */
void figures_add_mark(const char *name);

/* No violation, and with --connect at least one success. */
bool figures_have_passed(void);

json_t *figures_to_json(void);

#endif
