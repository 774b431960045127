/* types.h: what the router knows. Its core has no socket, loop or clock of its own. Calls come in
 * through admit_call and records through the workers' channels; answers leave through each
 * connection's ops and reports through the core's; the time is `now_ns`. */
#ifndef MW_ROUTER_CORE_STATE_TYPES_H
#define MW_ROUTER_CORE_STATE_TYPES_H

#include <sys/queue.h>
#include <uthash.h>

#include "base/block.h"
#include "channel/access.h"
#include "channel/channel.h"
#include "channel/router_link.h"
#include "router/core/state/stats.h"
#include "router/core/state/timer.h"

struct connection;
struct request;
struct worker;

TAILQ_HEAD(request_list, request);
TAILQ_HEAD(nested_list, nested_request);
TAILQ_HEAD(worker_list, worker);
TAILQ_HEAD(flow_list, flow);
TAILQ_HEAD(subscriber_list, subscriber);

/* Where an answer goes within its connection. */
struct reply_to {
    int64_t msgid; /* for a worker, its call's id */
    bool notification;
    bool typed;              /* the caller reads typed values */
    bool stream;             /* it takes items as they are made */
    bool acks;               /* and says how many its reader has taken */
    bool closing;            /* the message has cost its stream the framing */
    struct span envelope;    /* ZeroMQ's frames before the message */
    struct span error_reply; /* what an opaque listener sends for any error, if not its own */
};

/* Fixed by the door that a call comes through. */
enum request_class {
    CLASS_OUTSIDE, /* from a listener's caller */
    CLASS_NESTED,  /* from a worker's code */
    CLASS_JOB,     /* one attempt at a job, from the service that keeps it */
    CLASS_RESERVE, /* from such a service: it waits in a job's place, and is answered with room */
    CLASS_BATCH,   /* from no door: it stands for others, in one attempt */
};

/* Who chose a call's method. */
enum sender {
    SENDER_DIRECT,   /* the other end of the connection */
    SENDER_RELAYED,  /* a service's caller, to whom the connection means nothing */
    SENDER_COMPOSED, /* the service, on its caller's behalf */
};

/* A call as it arrives. Its bytes are borrowed. */
struct call {
    struct connection *connection;
    struct reply_to to;
    struct span method;
    struct span params;
    struct span kwargs; /* as in a message */
    struct span meta;
    int64_t timeout_ns;
    enum sender sender;
    enum request_class class;
    union {
        struct {
            struct span caller; /* a name; empty if the connection is its own caller */
        } outside;
        struct {
            struct request *parent; /* on whose behalf the worker calls, or NULL */
            bool blocks;            /* the worker's loop waits for it */
        } nested;
        struct {
            struct span id;
            uint32_t earlier_attempts;
            uint32_t word;
            uint64_t reservation; /* the call that made it, or 0 */
        } job;
        struct {
            int64_t hold_ns;
            bool paced; /* the service knows that it may wait for the method's rate */
        } reserve;
    };
};

/* One for all who are given these same bytes. */
struct event {
    uint64_t serial;
    struct span notification; /* as the wire carries it */
    struct block *block;      /* of just those bytes, to hold in place of a copy; NULL if few */
    int *memfd;               /* the same for workers' rings, made by the first that needs it */
};

/* None of these may call back into the core, other than connection_set_unsent. */
struct connection_ops {
    /* `error` is NULL on success. */
    void (*answer)(struct connection *connection, const struct reply_to *to,
                   const struct wire_error *error, struct span result);
    void (*item)(struct connection *connection, const struct reply_to *to, struct span item);
    void (*event)(struct connection *connection, struct span envelope, const struct event *event);
    void (*missed)(struct connection *connection, struct span envelope, uint64_t count);
    /* Its last request has been answered, or it has been cancelled along with its carrier. */
    void (*settled)(struct connection *connection);
    size_t congested_bytes; /* past so much of answers unsent, its queued requests do not start */
    /* The handler has taken so many of its caller's items. Only where a site's callers can be. */
    void (*taken)(struct connection *connection, const struct reply_to *to, uint64_t count);
};

/* Whoever takes one turn in the queues. */
struct caller {
    struct flow_list flows;
};

/* The caller behind a service's connections. It exists while it has unanswered requests. */
struct named_caller {
    struct caller caller;
    size_t request_count;
    UT_hash_handle hh;
    char name[];
};

/* A stream, a ZeroMQ peer, a worker that makes calls, or what a service has opened for one of its
 * own. It holds cancellation, subscriptions and back-pressure. */
struct connection {
    struct core *core;
    const struct connection_ops *ops;
    const struct access *access;
    const struct access
        *event_access;  /* the same; but a service hears as its listener's callers do */
    const char *origin; /* for the access log */
    bool gone;
    bool congested;
    size_t unsent_bytes;
    size_t event_bytes;  /* at most so much of that is events, which others have chosen to send */
    size_t copied_bytes; /* and at most so much of those is not in blocks */
    bool backed_up;      /* too much is unsent for its streams to be given credit */
    int64_t drained_ns;  /* when some last went */
    uint64_t sent_bytes; /* in all */
    LIST_HEAD(, items) awaiting_room;
    uint64_t review_mark; /* the sent_bytes at which those are looked at, even if it is backed up */

    /* Its own turn, which is paused while it is congested. Requests of other callers then wait in
     * it too, so that they hold up nothing that those callers have sent another way. */
    struct caller self;
    struct request_list requests; /* not yet answered */
    size_t request_count;
    bool cancels;             /* it has cancelled before, so `by_msgid` is kept */
    struct request *by_msgid; /* a table */

    struct subscriber_list subscribers;
    size_t subscriber_count;
    bool has_missed; /* one of them has a gap to be told of */

    /* A service's connections are carried by its worker's, and cancelled with it. While that is
     * congested their flows are `parked`, in the order of their turns. */
    struct connection *carrier;
    LIST_HEAD(, connection) carried;
    size_t carried_count;
    struct flow_list parked;
    LIST_ENTRY(connection) carried_entry;
};

/* One caller's requests in one queue, in the order of queue.c. It exists only while it has some. */
struct flow {
    struct queue *queue;
    struct caller *caller;
    struct request_list requests;
    struct request *last_added; /* or NULL */
    size_t count;
    size_t bytes;
    bool holds_jobs;        /* which are never shed */
    struct flow_list *line; /* its queue's `turns`, a carrier's `parked`, or NULL if it is paused */
    TAILQ_ENTRY(flow) turn_entry;
    TAILQ_ENTRY(flow) caller_entry;
    TAILQ_ENTRY(flow) pool_entry;
};

/* Requests that wait, served one caller at a time in turn. */
struct queue {
    struct pool *pool;
    struct flow_list turns; /* the flows that are neither paused nor parked */
    size_t count;
    bool shut;   /* by its gate */
    bool listed; /* in its pool's `ready` */
    TAILQ_ENTRY(queue) ready_entry;
};

/* A limit on how many attempts of one method or label run, or on how often they start. */
struct gate {
    struct queue queue;
    uint32_t limit; /* 0 is none */
    uint32_t in_flight;
    uint32_t reserved;   /* of those */
    int64_t interval_ns; /* from `rate` */
    int64_t backoff_ns;  /* from throttling */
    int64_t backed_off_ns;
    int64_t next_start_ns;
    int64_t fill_ns;      /* until when its requests wait for a batch to fill */
    int64_t busy_fill_ns; /* the same, while `busy_count` batches run: one for each worker */
    uint32_t busy_count;
    struct timer timer;
    bool can_progress; /* deadlock.c */
};

/* A kind of work within a method, named by its handler. It exists while a request bears it. */
struct label {
    char name[LABEL_MAX + 1];
    size_t users;
    struct gate gate;
    UT_hash_handle hh;
};

struct method {
    struct method_spec spec;
    char *schema;      /* encoded, or NULL */
    struct pool *pool; /* NULL once a reload has removed it */
    size_t users;      /* requests that point here */
    size_t queued;
    int64_t cost_ns; /* how long it is expected to hold a worker */
    bool cost_known;
    size_t strike_count;
    struct gate gate;
    struct label *labels; /* a table */
    struct party *party;  /* that further reservations may join, or NULL */
    struct stats stats;
    UT_hash_handle hh;
    char key[]; /* methods.c */
};

struct pool {
    struct pool_spec spec;
    struct pool_health health;
    bool routed; /* named in the current routes */
    bool dirty;  /* dispatch may find something to do */

    struct queue nested; /* goes ahead of the others */
    struct queue main;
    TAILQ_HEAD(, queue) ready; /* the main and gates' queues that can give a request */
    struct flow_list flows;
    size_t flow_count;
    struct flow *heaviest; /* a hint */
    size_t waiting;        /* queued, or offered behind other work */
    size_t waiting_bytes;

    struct worker_list workers;
    struct worker_list idle; /* the most recently used first */
    struct worker *current;  /* the last one offered to */
    size_t responsive;       /* serving workers that are not stalled */
    struct timer pressure_timer;
    int64_t expired_ns; /* when a call last waited out its queue_timeout, or 0 */

    struct gate jobs; /* has a limit only while room is reserved for calls */
    struct timer reserve_timer;
    int64_t called_ns; /* when it last dispatched a request that is no job */

    bool can_progress; /* deadlock.c */
    bool awaited;
    TAILQ_ENTRY(pool) entry;
};

enum worker_state {
    WORKER_BOOTING,
    WORKER_SERVING,
    WORKER_DRAINING,
    WORKER_DYING,
};

struct worker {
    struct worker_spec spec;
    struct pool *pool;
    enum worker_state state;
    int64_t born_ns;
    struct channel *channel; /* NULL while it boots */
    void *watcher;           /* belongs to whoever listens to the bell */

    struct request_list offers;  /* not yet seen to start, in order */
    struct request_list started; /* those that linger, and then the others in order */
    struct request *by_attempt;  /* a table of `started`, and of their members */
    LIST_HEAD(, reservation) reservations;
    bool is_reserved;     /* for a blocking job */
    bool has_split_batch; /* so it starts nothing else, which that might take with it */
    uint32_t next_offer;
    size_t attempt_count;   /* offered and started */
    size_t deferred_count;  /* those, and reservations */
    size_t lingering_count; /* of those */
    size_t holding_count;   /* started blocking attempts */
    size_t forgotten_count; /* attempts that it will never let go */
    int64_t backlog_ns;     /* the expected cost of its offers */

    bool stalled; /* it let an offer lie, and has not been heard from since */
    bool crowded; /* its request ring is full */
    bool corrupt;
    bool had_work;
    bool serves_site; /* it has been offered a site's request */
    bool drained;     /* and the supervisor has been told */
    bool suspected;
    uint64_t suspect; /* the attempt reported overdue, or 0 */
    struct timer deaf_timer;
    struct timer guard_timer; /* for the code of the requests that linger */
    int64_t guard_ns;         /* their timeout */
    int64_t nudged_ns;        /* health.c */
    uint64_t progress_at_nudge;
    struct timer trim_timer;
    int64_t leaving_ns;           /* from then its streams have one more timeout; or NEVER */
    int64_t parted_ns;            /* since when it is to get no more requests, or NEVER */
    struct worker_exit exit_info; /* once it is dying */

    struct connection connection; /* for its calls */
    struct buf control_backlog;
    size_t control_shared_bytes; /* in the blocks that it holds */
    uint64_t last_event; /* the serial of the last that went to a connection that it carries */
    struct nested_request *blocked_on; /* its own call, for an answer or an item */
    struct nested_request *yielding;   /* a held stream, whose handler keeps the loop waiting */

    bool is_idle; /* these four say which lists and counts it is in */
    bool is_responsive;
    bool is_active;
    bool is_offering;
    TAILQ_ENTRY(worker) pool_entry;
    TAILQ_ENTRY(worker) idle_entry;
    TAILQ_ENTRY(worker) active_entry;
    TAILQ_ENTRY(worker) offering_entry;
    UT_hash_handle hh;
};

/* One try of a request on one worker. It outlasts the answer, until the worker lets go or dies.
 * That of a batch's member takes no slot and has no limits: its batch's does. */
struct attempt {
    uint64_t id;
    struct worker *worker;
    uint32_t offer_number;
    uint32_t job_places; /* that it takes at its pool's `jobs` gate */
    bool deferred;
    bool site;
    bool idempotent;
    bool timeout_is_set; /* as its method's were when it was offered */
    bool idempotent_is_set;
    bool turned_away;
    bool forgotten;
    bool lingers;
    bool is_overdue;      /* a site's, whose worker has been told so */
    bool killed;          /* at its caller's request: only its worker's end answers it now */
    enum mw_code verdict; /* once its worker is dying */
    int64_t aborted_ns;   /* since when */
    int64_t cost_ns;
    int64_t timeout_ns;
    int64_t offered_ns;
    int64_t next_start_ns; /* of its method, as it left that */
    int64_t started_ns;
    int64_t timed_ns; /* its timeout counts from here: its start, or its stream's last move */
    int64_t progress_ns;
    int64_t listed_ns;  /* when it last added an item to its list, or 0 */
    int64_t told_ns;    /* when it was told to let go, or 0 */
    int64_t expired_ns; /* when a deferred one passed its limit with the loop turning, or 0 */
    int64_t cut_ns;     /* when a stop gave up on it, or 0 */
    int64_t opened_ns;  /* when a site's reply began, or its work after the reply; or 0 */
    struct nested_list children; /* the unanswered calls that it has made */
};

/* Items that have been sent, and that their reader has yet to acknowledge. */
struct window {
    uint64_t acked;
    size_t bytes;
    struct buf costs; /* of each, as a uint32_t */
};

/* A stream, from its first item to its answer. With no credit left its handler is held. */
struct items {
    struct request *request;
    int64_t credit;
    int64_t moved_ns; /* when it was held, or its reader last acknowledged */

    struct window unacked;
    struct window inbound; /* from a site's caller to its handler */

    bool has_length;     /* it is a site's reply, and says how long it is */
    int64_t advanced_ns; /* when it was last given credit; or with a length, last sent an item */

    uint64_t mark;         /* its connection's sent_bytes, once its last item has gone */
    uint64_t carrier_mark; /* the same for the carrier */

    struct connection *awaited; /* whose unsent bytes hold it, or NULL */
    LIST_ENTRY(items) entry;
};

enum request_state {
    REQUEST_UNPLACED, /* between two places; never from one turn to the next */
    REQUEST_QUEUED,
    REQUEST_OFFERED,
    REQUEST_STARTED,
    REQUEST_CANCELLING, /* answered, and its worker has been told to let go */
    REQUEST_ASKED,      /* of the supervisor */
    REQUEST_DONE,       /* answered, with no attempt; about to be freed */
    REQUEST_STATE_COUNT,
};

/* What all classes have. It is the start of one of the five structs below, which the bytes of its
 * spans follow. */
struct request {
    uint64_t id;
    enum request_class class;
    enum request_state state;      /* changed only by request_move */
    struct connection *connection; /* these two until it is answered */
    struct caller *caller;
    struct reply_to to;
    struct span name;
    struct span params; /* the encoded kwargs, if there are any, and then the encoded params */
    uint32_t kwargs_size;
    struct span meta;

    struct method *method; /* NULL before the first routes, and if ASKED */
    struct label *label;
    char *sublabel; /* what it is called while it has a place under a label with a limit */
    struct pool *pool;
    struct flow *flow;
    bool counts_as_waiting;
    bool goes_alone; /* it was taken back from behind slow work: do not queue it behind more */
    uint16_t moves;
    uint16_t batch_limit; /* it may be to blame, so it goes in no larger batch than this; or 0 */
    uint16_t place;       /* in its batch */
    uint16_t http_status; /* of a site's reply, once it has come */
    uint32_t attempts;    /* that started */
    uint32_t retries;

    int64_t arrived_ns;
    int64_t caller_deadline_ns;
    int64_t queue_deadline_ns;
    struct timer timer;
    struct attempt attempt;
    struct items *items;         /* or NULL */
    struct batch_request *batch; /* during an attempt as a member; or NULL */

    TAILQ_ENTRY(request) entry; /* in a flow, a worker's list, or the asked */
    TAILQ_ENTRY(request) connection_entry;
    UT_hash_handle msgid_hh;
    UT_hash_handle attempt_hh;
};

struct outside_request {
    struct request request;
    char *error_reply; /* from `describe`; `to` points at it */
};

struct nested_request {
    struct request request;
    struct request *parent; /* NULL if the worker called on nobody's behalf */
    unsigned depth;
    bool can_progress, can_be_read; /* deadlock.c */
    TAILQ_ENTRY(nested_request) child_entry;
    TAILQ_ENTRY(nested_request) core_entry;
};

/* Its service has stored it as running, so it starts at once or goes back. It takes no room in the
 * queue. Two attempts at one job never overlap. */
struct job_request {
    struct request request;
    struct span id;
    uint32_t earlier_attempts;
    uint32_t word;
    uint64_t service;           /* a worker's id */
    struct buf withheld;        /* its answer, until its attempt has ended */
    enum mw_code withheld_code; /* of that */
    UT_hash_handle hh;
};

/* Its service sends no more than a pool has slots for, so it waits without limit and takes no room
 * in the queue. */
struct reserve_request {
    struct request request;
    int64_t hold_ns;
};

/* It has no connection, never waits in a queue, and lasts for one attempt. Its members are offered
 * and started with it, and each is answered, cancelled and timed out by itself. */
struct batch_request {
    struct request request;
    bool is_all_jobs;
    bool is_split;  /* from one that killed its worker */
    unsigned depth; /* the greatest of its members' */
    size_t size;
    size_t present;            /* members whose attempts have not ended */
    size_t unanswered;         /* of those */
    struct request *members[]; /* NULL where it has */
};

/* Reservations for the jobs of one batch, which share a slot. */
struct party {
    struct worker *worker;
    size_t size;
};

struct reservation_key {
    uint64_t service, call;
};

/* The slot of an attempt, kept while a service stores that its job is running. */
struct reservation {
    struct reservation_key key;
    struct worker *worker;
    struct method *method;
    struct party *party; /* NULL if its method has no batches */
    bool deferred;
    uint32_t job_places;
    int64_t asked_ns;
    int64_t next_start_ns; /* of its method, as it left that */
    struct timer timer;
    LIST_ENTRY(reservation) entry;
    UT_hash_handle hh;
};

/* How the core reaches what stands above it. */
struct core_ops {
    void (*report)(struct core *core, enum from_router type, struct span head, struct span body);

    /* The doors that lie on workers' rings. False if the record is not valid. */
    bool (*take_nested)(struct worker *worker, const struct record *record);
    bool (*take_relayed)(struct worker *worker, const struct record *record);
};

struct early_events {
    struct buf held; /* each tag and its data, encoded */
    uint64_t dropped;
    bool have_ended;
};

struct core {
    int64_t now_ns;
    const struct core_ops *ops;
    struct router_settings settings;
    struct buf unserved_jobs; /* encoded, as the supervisor last gave them; or empty */
    int64_t patience_ns;      /* see struct owner_terms */
    size_t stream_count;      /* kept by their door */

    bool routed; /* the first routes have come */
    bool stopping;
    bool quiet;
    bool sites_go_on; /* as in struct stop_terms */
    bool services_stopping;
    int64_t stopped_ns;  /* when the stop began */
    int64_t shutdown_ns; /* the end of the operator's shutdown_timeout, or NEVER */
    int64_t requeue_ns;  /* without one: when idempotent jobs are cut short */
    bool finished;       /* the supervisor answers no more */

    struct timers timers;
    struct timer offer_timer;
    struct timer deadlock_timer;
    struct timer stop_timer;
    struct method *methods; /* a table */
    struct method *last_method;
    TAILQ_HEAD(, pool) pools;
    struct pool unrouted;        /* holds requests until the first routes */
    struct worker *workers;      /* a table */
    struct worker_list active;   /* whose bell is not armed */
    struct worker_list offering; /* that may have offers */
    struct request_list asked;
    size_t asked_count;
    struct subscriber_list subscribers;
    struct early_events early_events;
    struct nested_list nested;        /* not yet answered */
    struct job_request *jobs;         /* a table */
    struct reservation *reservations; /* a table */
    struct named_caller *callers;     /* a table */
    struct strike *strikes;           /* a table */

    uint64_t last_request;
    uint64_t last_attempt;
    uint64_t last_event;
    size_t unanswered;
    size_t attempt_count;
    size_t lingering_count; /* of those */
    uint64_t accepted;
    uint64_t answered;
    uint64_t discarded;
    size_t zeromq_descriptors; /* taken by the connections of that door */
    uint64_t events_fired;
    uint64_t events_missed;
    uint64_t effort;      /* spent on what costs more than its message's size, in about ns */
    size_t pattern_bytes; /* of all subscribers */
    size_t copied_bytes;  /* of all connections */

    struct record_scratch scratch;
};

#define SPAN_OF(object) ((struct span){(const char *)&(object), sizeof(object)})
#define NO_SPAN ((struct span){0})
#define ENCODED_NIL ((struct span){"\xc0", 1})

#endif
