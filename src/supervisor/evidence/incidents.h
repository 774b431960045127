/* incidents.h: all that the supervisor needs to explain a failure. For a wedge it goes:
 *
 *   incident_open            gives the id, for the caller's answer; no I/O
 *   (set page.aborted, tell the router)
 *   incident_take_evidence   forks a helper; its callback says that the process may be killed
 *   incident_blame           before or after that callback, when the router has spoken
 *
 * The incident then completes by itself: one log line, the `completed` hook, and the store. Every
 * step has a deadline and nothing here blocks. No hook comes from within these calls, but for the
 * reply that refuses an ask. */
#ifndef MW_SUPERVISOR_EVIDENCE_INCIDENTS_H
#define MW_SUPERVISOR_EVIDENCE_INCIDENTS_H

#include "base/clock.h"
#include "channel/router_link.h"
#include "channel/stuck.h"
#include "supervisor/evidence/diagnosis.h"

/* The longest that a kill waits for evidence. It usually takes a few milliseconds. */
#define EVIDENCE_LIMIT_NS (500 * MILLISECOND)

struct ev_loop;
struct incidents;

enum incident_kind {
    INCIDENT_WEDGED,
    INCIDENT_CRASHED,
    INCIDENT_BOOT_FAILED,
    INCIDENT_CLOSE_HUNG,
    INCIDENT_KILLED,
    INCIDENT_TIMEOUT,
};

/* What the supervisor knows at the verdict. All but `role` is copied. */
struct incident_facts {
    enum incident_kind kind;
    const char *role; /* "worker", "template" or "router" */
    const char *pool; /* NULL for the router */
    pid_t pid;
    uint32_t generation;
    const char *account; /* follows "worker 123 ": "was killed by SIGSEGV" */
    struct span detail;  /* more lines, such as a failed boot's traceback; may be empty */
    int64_t limit_ns;    /* the limit that it passed, or 0 */
    int64_t duration_ns; /* how long it had been at it, or 0; a blame's ran_ns replaces it */
    struct diagnosis diagnosis;
    bool awaits_blame; /* incident_blame will follow; it is waited for a second at most */
};

/* A process to take stacks from. */
struct subject {
    pid_t pid;
    bool dead;          /* only what it left in its evidence area is read */
    int memory_fd;      /* of its channel, or -1; needed only during the call */
    pid_t template_pid; /* which may hold its modules' files open; or 0 */
};

struct incident_id {
    char text[INCIDENT_ID_SIZE];
};

struct incident_hooks {
    /* The evidence from `pid` is in hand or given up: it may be killed, or closed, now. Comes once
     * for each incident_take_evidence of a live subject, within EVIDENCE_LIMIT_NS, even if the
     * process has died meanwhile. `cookie` is the one given there. */
    void (*released)(uint64_t cookie);

    /* `summary` is the encoded record without its long texts, for the event mwpool/incident. */
    void (*completed)(enum incident_kind kind, struct span summary);

    /* The one reply to an ask, ready for TO_ROUTER_REPLY: the encoded result or a message. */
    void (*reply)(uint64_t ask, enum mw_code code, struct span body);
};

/* Reads STATE_DIR/incidents, the only time that the supervisor itself touches it. Trouble with the
 * disk is logged and stops nothing. With a NULL `state_dir`, records are kept in memory only.
 * They are written through `state_fd`, that folder's descriptor, which stays the caller's. */
struct incidents *incidents_create(struct ev_loop *loop, const char *state_dir, int state_fd,
                                   const struct incident_hooks *hooks);

/* For a server whose caller waits for the stack of every incident, of which up to `subjects` may
 * come at once. Names are then looked up at the usual priority. While it is behind with that, the
 * server must start no process that could add to it. */
void incidents_await_every_stack(struct incidents *incidents, size_t subjects);
bool incidents_are_behind(const struct incidents *incidents);

/* At stop, outside the loop: completes what is open and saves it, until the deadline at most. It
 * calls no hook. incidents_destroy then reaps the helpers. */
void incidents_flush(struct incidents *incidents, int64_t deadline_ns);
void incidents_destroy(struct incidents **incidentsp);

struct incident_id incident_open(struct incidents *incidents, const struct incident_facts *facts);

/* Call it before returning to the loop, or the incident goes without a stack. A subject whose page
 * does not say `aborted`, such as one with a forgotten request, carries on afterwards. */
void incident_take_evidence(struct incidents *incidents, const char *id,
                            const struct subject *subject, uint64_t cookie);

/* In its place, for a worker that has sent its own stacks. */
void incident_give_stack(struct incidents *incidents, const char *id, struct span stacks);

/* The worker's own word on the request at fault, which is doubted, but overrules the router's. */
void incident_accuse(struct incidents *incidents, const char *id,
                     const struct stuck_request *request);

/* `blame` is NULL if none will come after all. An id that is not open is ignored. */
void incident_blame(struct incidents *incidents, const char *id, const struct blame *blame,
                    struct span meta);

/* ASK_INCIDENTS, with `id` "" for all. It waits a few seconds at most for those that are open. */
void incidents_ask(struct incidents *incidents, uint64_t ask, const char *id);

/* ASK_STACK. The caller has checked that the subject is a child of its own. */
void incidents_ask_stack(struct incidents *incidents, uint64_t ask, const struct subject *subject);

/* Forgets the asks in hand, when the router that made them has gone. */
void incidents_drop_asks(struct incidents *incidents);

#endif
