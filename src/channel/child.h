/* child.h: how a child of the supervisor starts, and what a template and a worker say to the
 * supervisor over their links. These may be another program than the supervisor, and they run
 * users' code, so the supervisor doubts all that they send. */
#ifndef MW_CHANNEL_CHILD_H
#define MW_CHANNEL_CHILD_H

#include <stdbool.h>
#include <stdint.h>

/* The router and templates are exec'ed in a session of their own, with SIGKILL as their parent's
 * death signal, TERM, INT and HUP doing nothing, and these descriptors after the standard three. */
enum {
    CHILD_LINK_FD = 3,
    CHILD_LOG_FD,    /* for log_open_relay */
    CHILD_MEMORY_FD, /* its own status page and evidence area; checks CHANNEL_LAYOUT */
    CHILD_FD_END,
};

/* The supervisor's pid, in every child's environment and so in their descendants'. */
#define SUPERVISOR_VARIABLE "MWPOOL_SUPERVISOR"

/* These show in the environment of a program who started it. The first holds the template's pid. */
#define TEMPLATE_VARIABLE "MWPOOL_TEMPLATE"
#define WORKER_VARIABLE "MWPOOL_WORKER_INDEX"

/* The SETTINGS are an encoded map; the supervisor applies `env` and `directory` before the exec.
 *
 *   pool: str               generation: uint        preload, strict_fork: bool
 *   modules: [str]          the full paths of the .so files, the built-in modules' too
 *   kept_modules: [str]     for each, a path to the file that was there at the deploy, or ""
 *   exec: {method: {command: str, allow_options: bool}}   for the exec module, if it is among them
 *   stdio: nil or {command: [bin], methods: {method: its timeout_ns}, boot_timeout_ns: uint}
 *   batch: {method: uint}   those that the settings give a `batch`
 *   python: str or nil      MODULE[:APP] or /full/path.py[:APP]
 *   config: any             the pool's `config`, or nil
 *   max_message, max_memory, timeout_ns, close_timeout_ns, log_level: uint     log_json: bool
 *
 * The METHODS are an encoded array of maps:
 *
 *   name, doc: str          deferred, idempotent, streams, site: bool          schema: bin
 *   timeout_ns, stall_timeout_ns, kill_on_cancel_ns, max_in_flight, batch, batch_wait_ns,
 *   concurrency: uint, 0 where not declared
 */
enum to_child {
    TO_TEMPLATE_SETTINGS = 1, /* First, and once. For a service, with its listening socket, or the
                                 state folder if it has no listener; for Python,
                                 with the memfd of its source, which the first one fills. */
    TO_TEMPLATE_SPAWN,        /* spawn_request, then the worker's link, its memory and its end of
                                 the bell. Body: its own $TMPDIR, if any. Only after LOADED. */
    TO_SPARE_PROMOTE,         /* promotion. It may come while the spare still loads. */
    TO_CHILD_CLOSE,           /* close the resources and exit 0 */
    TO_SERVICE_SETTINGS,      /* To its worker, at a reload. Answered with APPLIED. */
    TO_SERVICE_DRAIN,         /* To its worker: take no more callers. Answered with APPLIED, and
                                 with DRAINED once those that it has are answered. */
    TO_SERVICE_COUNT_JOBS,    /* To its worker, at a reload. Answered with JOBS. */
    TO_TRIAL_CLOSE,           /* as CLOSE, but what it has loaded is old, and must not be saved */
    TO_WORKER_WATCH_STATE,    /* Its successor is loading: HAS_STATE must come at once. */
    TO_WORKER_UNWATCH_STATE,  /* That is over. */
};

enum from_child {
    FROM_TEMPLATE_LOADED = 1,
    FROM_CHILD_FAILED,      /* Body: why it cannot boot, as text; the first line is the summary. It
                               then closes what it had opened and exits 1. The template sends it on
                               the worker's link if it cannot fork. */
    FROM_WORKER_FORKED,     /* forked. Sent by the process between template and worker, before that
                               exits, so even a early worker has a pid. */
    FROM_WORKER_LOADED,     /* loaded. Not sent by one that has a seat and preloaded code. */
    FROM_WORKER_PRELOADING, /* In place of that, if it may: its code declares a shared resource, so
                               it speaks as the template from now on. */
    FROM_WORKER_READY,      /* Body: METHODS. It is the supervisor's child by now, leads a session,
                               and is a subreaper, so that its descendants stay below it. */
    FROM_WORKER_RECYCLE,    /* Body: why, as text. It has passed max_requests or max_memory, and
                            serves on until its replacement is ready. */
    FROM_SERVICE_APPLIED,
    FROM_SERVICE_DRAINED,
    FROM_SERVICE_TROUBLE,  /* Body: what it cannot do now, as text; none if all is well. */
    FROM_SERVICE_JOBS,     /* Body: as for mw_service_report_jobs */
    FROM_SPARE_STALE,      /* In place of READY. Body: a file that has changed since its load read
                              it. It then exits. */
    FROM_WORKER_HAS_STATE, /* Once: it seems to write files that a load reads. */
    FROM_WORKER_CALLS_OWN_POOL, /* Once: so it may need another worker in order to drain. */
    FROM_WORKER_PROGRAM_ENDED,  /* Once: its `stdio` program has, at no request's cost. */
    FROM_WORKER_STUCK,          /* stuck_request. Body: its stacks, as text. */
};

struct spawn_request {
    uint32_t index;        /* $MWPOOL_WORKER_INDEX */
    bool spare;            /* it has no index yet: it loads the code, and waits to be promoted */
    bool may_preload;      /* see FROM_WORKER_PRELOADING */
    uint64_t max_requests; /* with the jitter applied; 0 is never */
};

struct promotion {
    uint32_t index;
};

struct loaded {
    uint64_t private_bytes; /* that loading took */
    uint32_t read_index;    /* true or false, as in struct mw_host_traits */
    uint32_t unused;
};

struct forked {
    int32_t pid;
};

#endif
