/* actor.h: a loaded plan, which is a tree of actors, and what each kind of actor must provide. */
#ifndef MW_PLAN_ACTOR_H
#define MW_PLAN_ACTOR_H

#include <ev.h>
#include <jansson.h>
#include <sys/queue.h>

#include "plan/backend.h"

/* From best to worst. */
enum outcome {
    OUTCOME_SUCCESS,
    OUTCOME_RECOVERABLE,
    OUTCOME_UNEXPECTED,
    OUTCOME_UNRECOVERABLE,
};

/* A bit for each json_type. */
enum option_type {
    TAKES_STRING = 1 << JSON_STRING,
    TAKES_INTEGER = 1 << JSON_INTEGER,
    TAKES_DECIMAL = 1 << JSON_REAL,
    TAKES_BOOLEAN = 1 << JSON_TRUE | 1 << JSON_FALSE,
    TAKES_LIST = 1 << JSON_ARRAY,
    TAKES_MAP = 1 << JSON_OBJECT,
};

/* A list of these ends with a zeroed one. */
struct actor_option {
    const char *name;
    unsigned types; /* enum option_type */
    bool required;
    const char *help;
};

struct actor;

struct actor_kind {
    const char *name; /* NULL for hosted actors, whose names and options are Kingpin's business */
    const char *help;
    const struct actor_option *options;
    enum backend backend; /* which it calls */
    bool calls_when_dry;
    int64_t limit_ns; /* if the actor has none of its own; or 0 */

    /* While loading: further checks, and the default `desc`. False with a reason. May be NULL. */
    bool (*prepare)(struct actor *actor, struct backends *backends, bool dry, struct buf *why);

    /* A leaf's work, which ends in pass_finish, pass_fail, pass_sleep or pass_call. */
    void (*start)(struct actor *actor);
    void (*answered)(struct actor *actor, const struct mw_answer *answer);

    /* Its call is about to be cancelled: reports what has failed so far, and returns the worst
     * class of that. May be NULL. */
    enum outcome (*cut_short)(struct actor *actor);
};

extern const struct actor_kind kind_sync, kind_async, kind_macro, kind_note, kind_sleep, kind_http,
    kind_call, kind_hosted;

enum actor_state {
    ACTOR_IDLE,
    ACTOR_QUEUED, /* for room in its backend; its timeout has not begun */
    ACTOR_RUNNING,
    ACTOR_STOPPING, /* it has timed out, and workers are being killed */
    ACTOR_ENDED,
};

TAILQ_HEAD(actor_list, actor);

struct actor {
    const struct actor_kind *kind;
    struct actor *parent;
    struct actor_list acts;
    TAILQ_ENTRY(actor) sibling;
    size_t act_count;
    size_t position; /* in its group's `acts`, from 1; 0 for the root of a file */
    size_t context;  /* which of its group's contexts it was built for, from 1; or 0 */
    char *class_name;
    char *desc;
    char *written_desc; /* of a hosted actor, with its escapes; or NULL */
    json_t *options;    /* a group's are as written */
    json_t *timeout;    /* as written, or NULL */
    json_t *tokens;     /* those in force, which for a macro include its own */
    json_t *contexts;   /* of a hosted actor: those in force, as one map; or NULL */
    struct buf inner;   /* of a hosted group: its acts, as kingpin.build encodes them */
    bool skipped;
    bool warns;

    /* The rest belongs to the pass, which runs a tree once. */
    struct pass *pass;
    enum actor_state state;
    enum outcome worst; /* of its acts so far */
    bool forgiven;
    bool advancing;
    struct actor *next_act;
    size_t ended_count;
    size_t active_count;
    struct actor_list active; /* its acts that have begun and not ended */
    TAILQ_ENTRY(actor) active_entry;
    TAILQ_ENTRY(actor) queue_entry; /* while it is queued or stopping */
    int64_t started_ns;
    int64_t limit_ns;
    ev_timer deadline;
    ev_timer nap;
    struct backend_call *call;
};

/* Adds it to its parent's acts, if it has a parent. */
struct actor *actor_create(struct actor *parent);
void actor_destroy(struct actor **actorp);

static inline bool actor_is_leaf(const struct actor *actor)
{
    return actor->kind->start != NULL;
}

/* Appends where it is written, such as `main.yaml, act 2 > part.json, act 3.1 (context 2)`. */
void actor_place(struct buf *out, const struct actor *actor);

/* Appends {id, desc, class, parent_id} to a list, for it and all below it. */
void actor_chart(json_t *list, const struct actor *actor, const char *parent_id);

/* A built-in kind, or else kind_hosted. */
const struct actor_kind *kind_named(const char *name);

/* The name of the built-in kind that this may be a slip for, or NULL. */
const char *kind_near(const char *name);
void kind_explain(struct buf *out, const struct actor_kind *kind);
bool kind_explain_hosted(struct buf *out, struct backends *backends, const char *name);

/* Appends a phrase such as "a string or a list". */
void kind_name_types(struct buf *out, unsigned types);

/* Appends a remote macro's text. False with a reason. */
bool kind_http_download(struct buf *text, struct backends *backends, const char *url,
                        int64_t limit_ns, struct buf *why);

const char *outcome_name(enum outcome outcome);

/* The class of failure with this name, or else `otherwise`. */
enum outcome outcome_named(struct span name, enum outcome otherwise);

/* Reads a `timeout`: 0 for no limit. False if it is no number of seconds. */
bool actor_read_limit(const json_t *timeout, int64_t *limit_ns);

#endif
