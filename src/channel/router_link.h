/* router_link.h: what the supervisor and the router say to each other over their link. Both run
 * the same program image, so heads are plain structs; their strings end in NUL.
 *
 * The router is started from /proc/self/exe as `mwpool ROUTER_ARGUMENT`, with the descriptors of
 * channel/child.h. It is told SETTINGS, each LISTEN, and ROUTES once there are some; until then
 * requests for users' methods wait. The router keeps every attempt's deadline, so it tells the
 * supervisor when to look; only the supervisor judges and kills. */
#ifndef MW_CHANNEL_ROUTER_LINK_H
#define MW_CHANNEL_ROUTER_LINK_H

#include <sys/types.h>

#include "base/log.h"
#include "channel/records.h"
#include "wire/message.h"

#define ROUTER_ARGUMENT "--router"
#define STORE_POOL "mwpool.store"

enum {
    POOL_NAME_SIZE = 64,
    INCIDENT_ID_SIZE = 32,
    REASON_SIZE = 512,
    CURVE_KEY_BYTES = 32,
    POOL_SPARES_MAX = 64,
};

enum to_router {
    TO_ROUTER_SETTINGS = 1, /* router_settings. Again at each reload and incident. */
    TO_ROUTER_LISTEN,       /* listener_spec and the listening socket, which is non-blocking.
                               Body: the parts that the spec measures, in its order. Again at each
                               reload, after SETTINGS, with the rules that hold from then on. */
    TO_ROUTER_UNLISTEN,     /* listener_ref. Serve no new call there, and close it once those that
                                   it has are answered. */
    TO_ROUTER_OWNER,       /* owner_terms, and the connection of an executor's owner, which may call
                              every method. Its end is reported by OWNER_LEFT. */
    TO_ROUTER_ROUTES,      /* routes_head. Body: each pool_spec, each method_spec, and the schemas.
                              Replaces all routes at once; queued requests are routed again. */
    TO_ROUTER_POOL_HEALTH, /* pool_health */
    TO_ROUTER_UNSERVED_JOBS, /* Body: that member of pool.status, encoded */
    TO_ROUTER_BOOTING,       /* worker_spec, once the pid is known */
    TO_ROUTER_READY,         /* worker_ref, the channel's memory and the router's end of its bell.
                                Only after the ROUTES that name its generation. */
    TO_ROUTER_DRAIN,         /* worker_ref. Offer it nothing more, and report DRAINED. */
    TO_ROUTER_END_STREAMS,   /* worker_ref. Its replacement waits, so they get one more timeout. */
    TO_ROUTER_ABORTED,       /* worker_exit. It is about to be killed. */
    TO_ROUTER_GONE,          /* worker_exit. It has been reaped; the last word on every worker. */
    TO_ROUTER_FIRE,       /* event_head. Body: tag, encoded data. One of the pool's own events. */
    TO_ROUTER_REPLY,      /* ask_reply. Body: the encoded result, or the error's message. */
    TO_ROUTER_PING,       /* answered with PONG */
    TO_ROUTER_STOP,       /* stop_terms. Start no more of users' work, and report AWAITED and
                             then QUIET. The services go on. */
    TO_ROUTER_STOP_SITES, /* After a STOP with `sites_go_on`: their turn has come. */
    TO_ROUTER_ABANDON,    /* After STOP: answer users' work `worker_lost`, and report QUIET. */
    TO_ROUTER_STOP_SERVICES, /* After STOP: refuse new and queued requests for them too. */
    TO_ROUTER_EXIT,          /* Flush for at most a second, and exit 0. */
};

enum from_router {
    FROM_ROUTER_UP = 1,   /* Its loop runs. A router that cannot go on logs why and exits 1. */
    FROM_ROUTER_OVERDUE,  /* overdue: judge this worker. At most one stands for each worker. */
    FROM_ROUTER_CLEARED,  /* worker_ref. What was overdue has ended; drop the suspicion. */
    FROM_ROUTER_BLAME,    /* blame. Body: the request's encoded meta, or none. Once for each READY
                             worker, in reply to the first of ABORTED and GONE. */
    FROM_ROUTER_RETIRE,   /* retirement. The router has begun to drain it; replace it. */
    FROM_ROUTER_DRAINED,  /* worker_ref. No attempt that can still end is on it; close it. */
    FROM_ROUTER_PRESSURE, /* pressure. Requests wait for a worker; repeated while they do. */
    FROM_ROUTER_ASK,      /* ask: an admin method that only the supervisor can answer */
    FROM_ROUTER_PONG,
    FROM_ROUTER_AWAITED,   /* awaited. Each second from STOP until QUIET. */
    FROM_ROUTER_CUT_SHORT, /* worker_ref. It runs only what the stop has given up on; kill it. */
    FROM_ROUTER_QUIET,     /* Once: none of users' work is left to wait for. */
    FROM_ROUTER_OWNER_LEFT,
};

/* Since the supervisor started. */
struct incident_counts {
    uint64_t wedged, crashed, boot_failed, close_hung, timeout;
};

struct router_settings {
    pid_t supervisor_pid;
    struct log_style log_style;
    bool access_log;
    uint64_t max_message;
    uint64_t router_memory;
    int64_t send_timeout_ns;
    int64_t shutdown_timeout_ns; /* or NEVER */
    int64_t started_ns;          /* when the supervisor started */
    struct incident_counts incidents;
};

struct listener_ref {
    uint32_t number; /* never reused */
};

struct listener_spec {
    uint32_t number;
    char endpoint[256]; /* for messages */
    bool zeromq;
    bool tcp;
    bool control; /* serves every method */
    bool text_errors;
    bool hides_tracebacks;
    bool curve;
    uint8_t secret_key[CURVE_KEY_BYTES];
    bool has_own_jobs; /* its service's methods take the place of the store's */
    char
        service[POOL_NAME_SIZE]; /* the pool that holds its socket, which then is not sent; or "" */
    char site[POOL_NAME_SIZE];   /* the pool that its `web` names, or "" */
    char opaque_method[METHOD_NAME_MAX + 1]; /* "" for RPC */
    uint32_t allow_size;                     /* globs, each ending in NUL; 0 if there is no list */
    uint32_t client_keys_size;               /* CURVE_KEY_BYTES each */
    uint32_t error_reply_size;
};

struct owner_terms {
    int64_t patience_ns; /* added to the waits for a verdict, and for a death before a retry */

    /* These hold until the first ROUTES, since an executor's boot may take hours. */
    uint64_t queue_limit;
    uint64_t queue_bytes;
    int64_t queue_timeout_ns;
};

struct routes_head {
    uint32_t pool_count;
    uint32_t method_count;
};

struct pool_spec {
    char name[POOL_NAME_SIZE];
    uint32_t generation; /* the one that serves */
    uint32_t deployed;   /* the first with its code and settings */
    uint32_t concurrency;
    uint32_t queue_limit;
    uint32_t retries;
    uint32_t quarantine_after;
    uint64_t queue_bytes;
    int64_t queue_timeout_ns;
    int64_t timeout_ns;
    int64_t close_timeout_ns;
    int64_t quarantine_for_ns;
};

/* With the method's settings laid over what its code declares, and that over the pool's. */
struct method_spec {
    char name[METHOD_NAME_MAX + 1];
    char doc[256];
    uint32_t pool;          /* an index into this message's pools */
    uint32_t max_in_flight; /* 0 is no limit, here and for the last three numbers */
    int64_t timeout_ns;
    int64_t stall_timeout_ns;
    int64_t kill_on_cancel_ns;
    double rate;
    int64_t batch_wait_ns;
    uint32_t concurrency;                /* in place of its pool's, or 0 */
    uint32_t batch;                      /* 0 if its handler takes one call */
    uint32_t schema_offset, schema_size; /* among this message's schemas */
    bool streams;
    bool deferred;
    bool idempotent;
    bool is_command;
    bool timeout_is_set; /* by the method's settings, so that `describe` cannot change it */
    bool idempotent_is_set;
    bool site;          /* it is for the listeners whose `web` names its pool */
    bool listeners_own; /* its pool serves a listener, and it is for that one's callers alone */
};

/* Sent for each pool before its first worker, and whenever any of it changes. */
struct pool_health {
    char pool[POOL_NAME_SIZE];
    uint32_t min_workers;
    uint32_t max_workers;
    bool service;            /* its workers may call every method */
    bool backing_off;        /* with no worker ready, requests are then `unavailable` */
    bool has_orphans;        /* workers of a lost router, which may still be running its requests */
    char fault[REASON_SIZE]; /* why it backs off, or "" */
    char trouble[REASON_SIZE]; /* what a service says that it cannot do now, or "" */
    char site[POOL_NAME_SIZE]; /* of a site's gateway: the pool that its listener names; or "" */
    char site_listener[256];
    uint32_t spare_count;
    pid_t spares[POOL_SPARES_MAX]; /* those of the serving generation that have loaded */
};

struct worker_ref {
    uint64_t worker; /* never 0 or reused. The router ignores one that it does not know. */
};

struct worker_spec {
    uint64_t worker;
    char pool[POOL_NAME_SIZE];
    uint32_t generation;
    uint32_t index;
    pid_t pid;
};

enum exit_kind {
    EXIT_KIND_CLOSED,  /* it left when asked, or was killed at a stop: nobody is blamed */
    EXIT_KIND_CRASHED, /* it died unasked or passed kill_memory: the loop's holder is `crashed` */
    EXIT_KIND_WEDGED,  /* `attempt` is `wedged`, unless its caller had it killed */
    EXIT_KIND_CORRUPT, /* every request on it is `worker_lost` */
};

struct worker_exit {
    uint64_t worker;
    enum exit_kind kind;
    uint64_t attempt;                /* for EXIT_KIND_WEDGED; 0 for a hold that no request owns */
    char incident[INCIDENT_ID_SIZE]; /* or "" */
    char account[REASON_SIZE];       /* follows "worker 123 ": "was killed by SIGSEGV" */
};

enum overdue_kind {
    OVERDUE_TIMEOUT, /* the attempt holds the loop past its timeout */
    OVERDUE_STALL,   /* no progress report for stall_timeout */
    OVERDUE_CANCEL,  /* still running kill_on_cancel after it was told */
    OVERDUE_DEAF,    /* no attempt runs, yet an offer has lain unread for the pool's timeout */
    OVERDUE_CORRUPT, /* it corrupted its channel: abort it at once. Replaces any other. */
    OVERDUE_KILL,    /* the attempt's caller has asked for the same */
};

struct overdue {
    uint64_t worker;
    enum overdue_kind kind;
    uint64_t attempt; /* 0 for DEAF and CORRUPT */
    int64_t limit_ns;
};

/* The request at fault. Never its parameters. */
struct blame {
    uint64_t worker;
    bool had_work; /* some request had, or may have, started: this is no crash loop */
    char request[REQUEST_ID_SIZE]; /* "" if none is to blame */
    char method[METHOD_NAME_MAX + 1];
    char label[LABEL_MAX + 1];
    int64_t ran_ns;
};

struct retirement {
    uint64_t worker;
    /* A deferred handler had not let go within `limit_ns`, which is an incident; `culprit` and the
     * body are then as for BLAME. Otherwise a handler asked for it. */
    bool forgotten;
    struct blame culprit;
    int64_t limit_ns;
};

struct pressure {
    char pool[POOL_NAME_SIZE];
    uint32_t waiting; /* requests that a further worker would start now */
};

struct stop_terms {
    int64_t shutdown_ns; /* the end of shutdown_timeout, which the supervisor enforces; or NEVER */
    bool sites_go_on;    /* their gateways still have clients, whose requests are served */
};

/* The work that a stop waits for. A nested call is part of the request that made it. */
struct awaited {
    uint32_t calls, jobs;
    int64_t due_ns;                   /* when the time of the last is up; 0 if there is none */
    char method[METHOD_NAME_MAX + 1]; /* of that one */
};

enum ask_kind {
    ASK_INCIDENTS, /* name: one id, or "" for all. Always an array. */
    ASK_STACK,     /* number: a pid. The result is text. */
    ASK_RELOAD,
    ASK_SCALE, /* name: a pool, or "" for the only one; number..upto workers */
    ASK_STOP,
};

/* Each gets one REPLY, in bounded time. */
struct ask {
    uint64_t id;
    enum ask_kind kind;
    char name[POOL_NAME_SIZE];
    uint32_t number;
    uint32_t upto;
};

struct ask_reply {
    uint64_t id;
    enum mw_code code;
};

#endif
