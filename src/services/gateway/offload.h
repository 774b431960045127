/* offload.h: convert large JSON on a thread, so that it delays no small request. */
#ifndef MW_SERVICES_GATEWAY_OFFLOAD_H
#define MW_SERVICES_GATEWAY_OFFLOAD_H

#include "services/gateway/exchange.h"

enum {
    OFFLOAD_BYTES = 64 * 1024, /* less takes a few milliseconds at worst */
};

struct conversion {
    struct body body;
    enum mw_code code;
    struct mw_json_error why;
};

typedef void conversion_step(struct exchange *exchange, struct conversion *conversion);

/* Runs `convert`, which only reads the exchange, then `finish` from the loop. For a client that has
 * gone, `convert` may be skipped: the conversion then has no body, and the code MW_CANCELLED. */
void offload(struct exchange *exchange, conversion_step *convert, conversion_step *finish);

void offload_open(struct ev_loop *loop);

/* Waits for the thread, and finishes the rest unconverted. */
void offload_close(void);

#endif
