/* model.h: what the supervisor knows: its children, grouped into generations and pools.
 *
 * Callbacks record what has happened and do only what cannot wait. Before the loop sleeps,
 * supervisor.c compares what is with what should be, and acts on the difference. Nothing here is
 * freed at any other time, so a callback never finds its object gone. */
#ifndef MW_SUPERVISOR_MODEL_H
#define MW_SUPERVISOR_MODEL_H

#include <sys/queue.h>

#include "base/link.h"
#include "channel/channel.h"
#include "config/config.h"
#include "supervisor/alarm.h"
#include "supervisor/children/backoff.h"
#include "supervisor/children/lifecycle.h"
#include "supervisor/evidence/incidents.h"
#include "supervisor/supervisor.h"
#include "supervisor/watchdog/verdict.h"

enum role {
    ROLE_ROUTER,
    ROLE_TEMPLATE,
    ROLE_WORKER,
};

enum violation {
    VIOLATION_NONE,
    /* Reported by the router, and only the router withdraws them. */
    VIOLATION_TIMEOUT,
    VIOLATION_STALL,
    VIOLATION_CANCEL,
    VIOLATION_DEAF,
    /* Found by the watchdog's scans. */
    VIOLATION_HOLD,
    VIOLATION_UNREAD,
    VIOLATION_STOPPED,
    VIOLATION_SETTINGS,
    /* A state's deadline has passed. */
    VIOLATION_FORK,
    VIOLATION_BOOT,
    VIOLATION_DRAIN,
    VIOLATION_CLOSE,
};

struct suspicion {
    enum violation violation;
    uint64_t attempt;
    uint64_t mark; /* changes if the child moves on; what it is depends on the violation */
    struct verdict_history history;
    pid_t pid;                 /* that is sampled */
    struct proc_sample sample; /* the start of the window */
    struct alarm alarm;
};

/* What the watchdog's last scan saw. The times are our own, never the child's word. */
struct observation {
    int64_t looked_ns;
    int64_t stamp; /* the page's held_since_ns */
    int64_t held_since_ns;
    uint64_t progress;
    int64_t stuck_since_ns; /* with unread input, or stopped; 0 if it is not */
    int64_t router_silence_ns;
    uint64_t served;
    int64_t used_ns;
    int64_t measured_ns; /* when its memory was last measured in full */
};

/* A stack that was taken as memory ran out, since the kernel's OOM killer leaves none. */
struct early_stack {
    struct incident_id incident; /* "" if there is none */
    uint64_t attempt;
    int64_t bytes; /* its anonymous memory then */
};

struct child {
    TAILQ_ENTRY(child) entry;
    TAILQ_ENTRY(child) sibling;    /* a worker's place in its generation */
    struct generation *generation; /* NULL for the router */
    enum role role;
    uint64_t id;
    pid_t pid; /* 0 until it is forked */
    uint64_t start_ticks;
    int64_t created_ns;
    int64_t ready_ns; /* 0 if it never was */

    struct lifecycle life;
    struct child_limits limits;
    struct alarm deadline;
    struct link *link;
    int memory_fd;
    struct channel *channel;
    struct observation seen;
    struct suspicion suspicion;

    bool asked_to_exit;
    bool aborted;
    bool exit_counted;  /* it is known whether its end was part of a crash loop */
    int wait_status;    /* once it is reaped */
    struct buf failure; /* why it could not boot, in its own words */
    struct worker_exit exit_info;

    /* Only for workers. */
    uint32_t index;        /* unless it is a spare */
    bool spare;            /* it has no seat */
    bool began_as_spare;   /* so it loaded, or tried to, beside a full pool */
    bool loaded;           /* it has said so */
    uint64_t loaded_bytes; /* what that took, in its own word */
    int64_t boot_bytes;    /* its anonymous memory when it was ready */
    struct early_stack early_stack;
    bool leaves_first;   /* its replacement waits for its end */
    bool has_state;      /* it writes what its seat's next worker loads, so that waits too */
    bool watches_state;  /* it has been told to */
    bool calls_own_pool; /* so it may need another worker in order to drain */
    bool was_trial;      /* it loaded before one with state had ended */
    int bell_fd;   /* the router's end, kept open so that a router's death does not end a worker */
    char *scratch; /* its own $TMPDIR, or NULL */
    bool recycling;
    bool announced; /* the present router knows of it */
    bool orphaned;  /* its router was lost */
    bool routed;    /* and has its channel, and has not yet sent its BLAME */
    bool drained;
    bool reports_stuck;        /* it has recorded a timeout of its own */
    int64_t held_up_ns;        /* the stamp at which its loop stood when a request was given up */
    bool capturing;            /* stacks are being taken, so it must not close yet */
    bool told_to_drain;        /* a service's */
    bool has_callers;          /* of a service that is leaving: it has yet to answer its last */
    int64_t settings_sent_ns;  /* of a reload that a service has yet to apply; or 0 */
    char trouble[REASON_SIZE]; /* a service's, in its own words */
};

TAILQ_HEAD(child_list, child);

/* One start of a pool's template, and the workers forked from it. */
struct generation {
    TAILQ_ENTRY(generation) entry;
    struct pool *pool;
    uint32_t number;
    uint32_t deployed; /* the same; or if it only replaces a template, that of the one before */
    const struct config_pool *config; /* NULL once it is retired */
    struct child_limits limits;
    int64_t timeout_ns;
    uint64_t kill_memory;
    bool serves_site;
    bool has_program; /* its workers keep one warm, for `stdio` */

    struct snapshot *snapshot;
    bool inherits; /* a service's, at a reload: it takes over the worker, and the number, that serve
                    */
    struct child *template;    /* stays, dead or alive; NULL if it could not be started */
    struct child *starter;     /* the first template, once a worker has taken its place; or NULL */
    bool preloaded;            /* the template holds the code */
    struct child_list workers; /* the spares too */
    int64_t forked_ns;         /* when the template last forked */

    /* A seat is a $MWPOOL_WORKER_INDEX that should have a worker. */
    struct worker_range range;
    bool seats[CONFIG_WORKERS_MAX];
    uint32_t seat_count;
    bool read_index; /* a load did, so each seat may have files of its own */
    int64_t resized_ns;
    bool drain_limited; /* so many of its workers are draining that it starts no more */

    struct {
        struct backoff backoff;
        bool one_loaded; /* ever */
        bool refused;    /* one could not load, and no worker has loaded since */
        bool explained;  /* that is in the log */
        bool barred;     /* the code must be loaded only by a worker that has its seat */
    } spares;
    struct backoff kills; /* from outside, which say nothing against the code */
    int64_t boot_bytes;   /* of the worker that was ready last */

    uint32_t next_seat; /* to get its first worker */
    bool launched;      /* its first workers have been requested */
    int64_t load_ns;    /* how long the first of them took to load the code, or 0 */
    int64_t ready_ns;   /* when the first of them was ready, or 0 */
    struct buf methods; /* that worker's METHODS */
    struct buf failure; /* why it may never serve; the first line is the summary */
};

struct pool {
    TAILQ_ENTRY(pool) entry;
    char name[POOL_NAME_SIZE];
    bool service;
    uint32_t last_generation;
    TAILQ_HEAD(, generation) generations;
    struct generation *serving; /* or NULL */
    struct generation *next;    /* booting to take its place, or NULL */
    struct backoff backoff;
    char fault[REASON_SIZE];
    struct pool_health told; /* what the present router has heard */

    /* Only for services. */
    struct buf waiting_jobs; /* its last report */
    int64_t jobs_asked_ns;   /* when a reload asked for the next; or 0 */
};

enum phase {
    PHASE_BOOTING,
    PHASE_SERVING,
    PHASE_DRAINING, /* started requests go on */
    PHASE_CLOSING,  /* workers close, then their templates */
    PHASE_FLUSHING, /* the router sends its last answers */
    PHASE_DONE,
};

struct supervisor {
    struct ev_loop *loop;
    struct supervisor_options options;
    bool checking; /* for `mwpool check`: no router, no listener and no state folder */
    enum phase phase;
    int exit_status;
    int64_t started_ns;
    int log_fd; /* the children's end of the log relay */

    struct config *config;
    struct incident_counts incident_counts;
    struct incidents *incidents;
    struct pause pause;
    struct alarm wake; /* for whatever must be reconsidered at a time */

    struct child_list children;
    struct child *router; /* NULL while there is none that may serve */
    TAILQ_HEAD(, pool) pools;
};

extern struct supervisor supervisor;

/* If it has not, the loop will wake then. */
bool supervisor_time_has_come(int64_t due_ns);

static inline bool supervisor_is_stopping(void)
{
    return supervisor.phase >= PHASE_DRAINING;
}

#endif
