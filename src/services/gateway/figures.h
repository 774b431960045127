/* figures.h: show this gateway's counts to the router, so that another listener can serve them. */
#ifndef MW_GATEWAY_FIGURES_H
#define MW_GATEWAY_FIGURES_H

#include <stdint.h>

struct ev_loop;

/* Before the first client. */
void figures_open(struct ev_loop *loop);

/* `status` is under STATUS_LIMIT. */
void figures_count_reply(unsigned status);
uint64_t figures_replies(unsigned status);

#endif
