/* site_checker.h: judge how an HTTP request ended, and settle it. Each finding is a violation. */
#ifndef MW_STRESS_SITE_CHECKER_H
#define MW_STRESS_SITE_CHECKER_H

#include "requests.h"

/* What has come of a reply. A zeroed one has not begun. */
struct site_reply {
    unsigned status; /* 0 until its head is whole */
    bool has_retry_after;
    uint64_t size; /* of its body so far */
    bool is_wrong;
};

void site_checker_take_body(const struct request *request, struct site_reply *reply,
                            struct span piece);
void site_checker_take_end(struct request *request, const struct site_reply *reply);

/* The server has closed the connection, which was made at `opened_ns`, with this request first. */
void site_checker_take_cut(struct request *request, const struct site_reply *reply,
                           int64_t opened_ns);

/* It was pipelined behind a reply that ended its connection, so it must never run. */
void site_checker_take_unread(struct request *request);

#endif
