/* plan.h: the way into plans, for `mwpool run`. These log, take over the process's signals, and
 * return its exit status. */
#ifndef MW_PLAN_PLAN_H
#define MW_PLAN_PLAN_H

#include <jansson.h>
#include <mwpool/client.h>

#include "base/log.h"

enum plan_status {
    PLAN_DONE,
    PLAN_NOT_BUILT, /* under PLAN_BUILD */
    PLAN_FAILED,
    PLAN_SIGNALLED = 128, /* plus the signal */
};

enum plan_mode {
    PLAN_RUN, /* the dry pass, unless $SKIP_DRY says otherwise, and then the real one */
    PLAN_DRY,
    PLAN_BUILD,
    PLAN_EXPLAIN, /* print the help of `actor` */
};

struct plan_settings {
    enum plan_mode mode;
    const char *script;       /* a path or a URL; or NULL, and then... */
    const json_t *actor;      /* ...one actor's definition */
    const char *orgchart;     /* a path, or NULL */
    struct mw_client *server; /* for pool.Call */
    const char *interpreter;  /* for hosted actors, or NULL */
    uint32_t hosted_workers;
    enum log_level level;
    bool color;
};

int plan_execute(const struct plan_settings *settings);

#endif
