/* exit.h: the end of a child: the cause, the evidence, the account of its exit, and whether
 * it was part of a crash loop. */
#ifndef MW_SUPERVISOR_CHILDREN_EXIT_H
#define MW_SUPERVISOR_CHILDREN_EXIT_H

#include "supervisor/model.h"

struct exit_cause {
    enum exit_kind exit_kind;
    enum incident_kind kind;
    uint64_t attempt;
    const char *account; /* follows "worker 123 " */
    int64_t limit_ns;
    int64_t duration_ns;
    struct diagnosis diagnosis;
};

/* Has its requests answered and its replacement started, then takes its stacks and kills it. */
void exit_abort(struct child *child, const struct exit_cause *cause);

/* Records it, and lets it finish its requests and close. Only then does its replacement start. */
void exit_retire(struct child *worker, const struct exit_cause *cause);

/* The same when its warm program has ended between requests, which counts as a death would. */
void exit_after_program(struct child *worker);

/* Records it with its stacks, and lets it carry on. The router's blame is awaited for a moment. */
struct incident_id exit_take_live_stack(struct child *worker, const struct exit_cause *cause);

/* Only opens the record, as incident_open does. */
struct incident_id exit_open_incident(const struct child *child, const struct exit_cause *cause,
                                      bool awaits_blame);

/* The router's word on an aborted or dead worker; NULL if the router is gone. */
void exit_blame(struct child *worker, const struct blame *blame, struct span meta);

/* Whether its end, were it to come now, might be part of a crash loop. */
bool exit_is_early(const struct child *child);

/* Of a child that ended unasked: whether that was by somebody else's SIGKILL. */
bool exit_was_killed(const struct child *child);

/* The life cycle's DO_CAPTURE and DO_FINISH. */
void exit_capture(struct child *child);
void exit_finish(struct child *child);

/* For struct incident_hooks. */
void exit_captured(uint64_t child_id);

struct subject exit_subject(const struct child *child);

#endif
