/* log_limit.h: decide which repeated lines to leave out, and remember how many. Pure: the time
 * is an argument. For log.c alone.
 *
 * The same text gets a small allowance. Different texts from one place in the code, such as the
 * deaths of different workers, share a generous one. */
#ifndef MW_BASE_LOG_LIMIT_H
#define MW_BASE_LOG_LIMIT_H

#include "base/log_line.h"

enum {
    LOG_TEXT_BURST = 10,
    LOG_TEXTS_A_SECOND = 1,
    LOG_SITE_BURST = 500,
    LOG_SITES_A_SECOND = 50,
    LOG_LIMIT_KEYS = 32,
};

/* What was left out under one key. */
struct log_tally {
    uint64_t count;
    enum log_level level;
    char sample[120]; /* the start of the first such line */
};

struct log_allowance {
    uint64_t key;
    int64_t refilled_ns; /* when the whole burst is available again */
    int64_t report_ns;
    struct log_tally tally;
};

/* Zero it to start. */
struct log_limit {
    struct log_allowance texts[LOG_LIMIT_KEYS];
    struct log_allowance sites[LOG_LIMIT_KEYS];
    unsigned tallies; /* that wait to be reported */
};

bool log_limit_admit(struct log_limit *limit, const struct log_line *line, int64_t now_ns);

/* Takes a tally that has been open for a second; with NEVER as the time, any tally. */
bool log_limit_take_tally(struct log_limit *limit, int64_t now_ns, struct log_tally *tally);

#endif
