/* incidents.c: carry each incident from the verdict to the store, and answer those who ask about
 * them. Runs in the supervisor. Owns the open incidents and the asks in hand. */
#include "supervisor/evidence/incidents.h"

#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "supervisor/alarm.h"
#include "supervisor/evidence/dump.h"
#include "supervisor/evidence/record.h"
#include "supervisor/evidence/report.h"
#include "supervisor/evidence/store.h"
#include "wire/pack.h"

#define BLAME_LIMIT_NS SECOND
#define ASK_LIMIT_NS (5 * SECOND)

enum {
    ASKS_MAX = 64,
};

/* Open until it has its stack and its blame, each of which comes or is given up in time. */
struct incident {
    TAILQ_ENTRY(incident) entry;
    struct incidents *set;
    struct incident_record record;
    struct dump *dump;
    bool awaits_blame;
    bool must_release;
    uint64_t cookie;
    struct alarm completion;
};

struct query {
    TAILQ_ENTRY(query) entry;
    struct incidents *set;
    uint64_t ask;
    bool for_stack;
    bool dropped;           /* its asker has gone, but its dump has yet to finish */
    char *id;               /* "" for all */
    uint64_t last_sequence; /* incidents opened after the query are not waited for */
    struct alarm deadline;
};

struct incidents {
    struct ev_loop *loop;
    struct incident_hooks hooks;
    struct store *store;
    struct dumps *dumps;
    TAILQ_HEAD(, incident) open; /* by rising sequence */
    TAILQ_HEAD(, query) queries;
    size_t query_count;
    uint64_t last_sequence;
    bool flushing;
};

static struct incident *find_open(const struct incidents *incidents, const char *id)
{
    struct incident *incident;

    TAILQ_FOREACH (incident, &incidents->open, entry) {
        if (strcmp(incident->record.id.text, id) == 0)
            break;
    }
    return incident;
}

static void query_free(struct query *query)
{
    alarm_set(&query->deadline, NEVER);
    TAILQ_REMOVE(&query->set->queries, query, entry);
    query->set->query_count--;
    free(query->id);
    free(query);
}

static void query_reply(struct query *query, enum mw_code code, struct buf *body)
{
    const struct incident_hooks *hooks = &query->set->hooks;
    bool wanted = !query->dropped && !query->set->flushing;
    uint64_t ask = query->ask;

    query_free(query);
    if (wanted && body->failed)
        hooks->reply(ask, MW_OVERLOADED, span_of("the supervisor is out of memory"));
    else if (wanted)
        hooks->reply(ask, code, buf_span(body));
    buf_release(body);
}

static bool asks_for(const struct query *query, const struct incident_id *id)
{
    return query->id[0] == '\0' || strcmp(query->id, id->text) == 0;
}

static bool query_waits(const struct query *query)
{
    const struct incident *incident;

    TAILQ_FOREACH (incident, &query->set->open, entry) {
        if (incident->record.sequence <= query->last_sequence &&
            asks_for(query, &incident->record.id))
            return true;
    }
    return false;
}

static void pack_open(const struct incident *incident, struct buf *out)
{
    struct incident_record so_far = incident->record;

    if (incident->dump != NULL)
        so_far.stack = dump_stack_so_far(incident->dump);
    incident_record_pack(&so_far, out, false);
}

/* Appends the stored and the overdue open ones, merged in order. Returns how many. */
static size_t pack_matches(const struct query *query, struct buf *out)
{
    const struct stored *stored = store_oldest(query->set->store);
    const struct incident *open = TAILQ_FIRST(&query->set->open);
    size_t count = 0;

    while (stored != NULL || open != NULL) {
        if (open == NULL || (stored != NULL && stored->sequence < open->record.sequence)) {
            if (asks_for(query, &stored->id)) {
                buf_append(out, stored->record, stored->size);
                count++;
            }
            stored = TAILQ_NEXT(stored, entry);
        } else {
            if (open->record.sequence <= query->last_sequence &&
                asks_for(query, &open->record.id)) {
                pack_open(open, out);
                count++;
            }
            open = TAILQ_NEXT(open, entry);
        }
    }
    return count;
}

static void on_query_due(void *owner)
{
    struct query *query = owner;
    struct buf records = {0};
    struct buf body = {0};
    size_t count = pack_matches(query, &records);
    bool found = count > 0 || query->id[0] == '\0';

    if (found) {
        pack_array(&body, count);
        buf_append(&body, records.data, records.size);
        body.failed = body.failed || records.failed;
    } else {
        buf_printf(&body, "there is no incident \"%s\"; only the newest are kept", query->id);
    }
    buf_release(&records);
    query_reply(query, found ? MW_OK : MW_NOT_FOUND, &body);
}

static void incident_free(struct incident *incident)
{
    alarm_set(&incident->completion, NEVER);
    TAILQ_REMOVE(&incident->set->open, incident, entry);
    incident_record_release(&incident->record);
    free(incident);
}

static void incident_complete(struct incident *incident)
{
    struct incidents *incidents = incident->set;
    struct incident_record *record = &incident->record;
    enum incident_kind kind = record->facts.kind;
    struct buf packed = {0};
    struct query *query;

    if (record->stack == NULL)
        record->stack = xstrdup(NO_STACK "there was no process to take it from\n");
    incident_record_log(record);
    incident_record_pack(record, &packed, false);
    if (!packed.failed)
        store_add(incidents->store, record->id.text, record->sequence, buf_span(&packed));
    buf_clear(&packed);
    incident_record_pack(record, &packed, true);
    incident_free(incident);
    TAILQ_FOREACH (query, &incidents->queries, entry) {
        if (!query->for_stack && !query_waits(query))
            alarm_set(&query->deadline, clock_now_ns());
    }
    if (!packed.failed && !incidents->flushing)
        incidents->hooks.completed(kind, buf_span(&packed));
    buf_release(&packed);
}

static void on_completion_due(void *owner)
{
    struct incident *incident = owner;

    incident->awaits_blame = false;
    if (incident->dump == NULL)
        incident_complete(incident);
}

struct incident_id incident_open(struct incidents *incidents, const struct incident_facts *facts)
{
    struct incident *incident = xcalloc(1, sizeof(*incident));

    incident->set = incidents;
    incident->awaits_blame = facts->awaits_blame;
    incident_record_init(&incident->record, facts, ++incidents->last_sequence, clock_wall_ns());
    TAILQ_INSERT_TAIL(&incidents->open, incident, entry);
    alarm_init(&incident->completion, incidents->loop, on_completion_due, incident);
    alarm_set(&incident->completion, clock_now_ns() + (facts->awaits_blame ? BLAME_LIMIT_NS : 0));
    return incident->record.id;
}

static void on_subject_released(void *owner)
{
    const struct incident *incident = owner;
    const struct incidents *incidents = incident->set;

    if (incident->must_release && !incidents->flushing)
        incidents->hooks.released(incident->cookie);
}

static void on_evidence(void *owner, const char *stack, const char *place)
{
    struct incident *incident = owner;

    incident->dump = NULL;
    incident->record.stack = xstrdup(stack);
    incident->record.place = place[0] != '\0' ? xstrdup(place) : NULL;
    if (!incident->awaits_blame)
        incident_complete(incident);
}

void incident_take_evidence(struct incidents *incidents, const char *id,
                            const struct subject *subject, uint64_t cookie)
{
    static const struct dump_hooks hooks = {on_subject_released, on_evidence};
    struct incident *incident = find_open(incidents, id);

    assert(incident != NULL && incident->dump == NULL && incident->record.stack == NULL);
    incident->must_release = !subject->dead;
    incident->cookie = cookie;
    incident->dump = dump_start(incidents->dumps, subject, &hooks, incident);
}

void incident_give_stack(struct incidents *incidents, const char *id, struct span stacks)
{
    struct incident *incident = find_open(incidents, id);
    struct report report;

    assert(incident != NULL && incident->dump == NULL && incident->record.stack == NULL);
    report_write_given(&report, stacks);
    incident->record.stack = xstrdup(buf_text(&report.stack));
    incident->record.place = report.place.size > 0 ? xstrdup(buf_text(&report.place)) : NULL;
    report_release(&report);
}

void incident_accuse(struct incidents *incidents, const char *id,
                     const struct stuck_request *request)
{
    struct incident *incident = find_open(incidents, id);

    if (incident != NULL)
        incident_record_accuse(&incident->record, request);
}

void incident_blame(struct incidents *incidents, const char *id, const struct blame *blame,
                    struct span meta)
{
    struct incident *incident = find_open(incidents, id);

    if (incident == NULL)
        return;
    if (blame != NULL)
        incident_record_blame(&incident->record, blame, meta);
    alarm_set(&incident->completion, clock_now_ns());
}

/* NULL, with the ask refused, if there are too many. */
static struct query *query_create(struct incidents *incidents, uint64_t ask)
{
    if (incidents->query_count == ASKS_MAX) {
        incidents->hooks.reply(ask, MW_OVERLOADED,
                               span_of("too many requests for incidents and stacks are waiting"));
        return NULL;
    }

    struct query *query = xcalloc(1, sizeof(*query));

    query->set = incidents;
    query->ask = ask;
    query->last_sequence = incidents->last_sequence;
    alarm_init(&query->deadline, incidents->loop, on_query_due, query);
    TAILQ_INSERT_TAIL(&incidents->queries, query, entry);
    incidents->query_count++;
    return query;
}

void incidents_ask(struct incidents *incidents, uint64_t ask, const char *id)
{
    struct query *query = query_create(incidents, ask);
    const struct incident *incident = find_open(incidents, id);

    if (query == NULL)
        return;
    query->id = xstrdup(id);
    if (incident != NULL && incident->dump != NULL)
        dump_hurry(incident->dump);
    alarm_set(&query->deadline, clock_now_ns() + (query_waits(query) ? ASK_LIMIT_NS : 0));
}

static void on_stack(void *owner, const char *stack, const char *place UNUSED)
{
    struct buf body = {0};

    pack_text(&body, stack);
    query_reply(owner, MW_OK, &body);
}

void incidents_ask_stack(struct incidents *incidents, uint64_t ask, const struct subject *subject)
{
    static const struct dump_hooks hooks = {.finished = on_stack};
    struct query *query = query_create(incidents, ask);

    if (query == NULL)
        return;
    query->for_stack = true;
    dump_hurry(dump_start(incidents->dumps, subject, &hooks, query));
}

void incidents_drop_asks(struct incidents *incidents)
{
    struct query *query;

    TAILQ_FOREACH (query, &incidents->queries, entry)
        query->dropped = true;
}

struct incidents *incidents_create(struct ev_loop *loop, const char *state_dir, int state_fd,
                                   const struct incident_hooks *hooks)
{
    struct incidents *incidents = xcalloc(1, sizeof(*incidents));
    char *folder = state_dir == NULL ? NULL : xasprintf("%s/" STORE_FOLDER, state_dir);

    incidents->loop = loop;
    incidents->hooks = *hooks;
    incidents->store = store_open(loop, folder, state_fd);
    incidents->dumps = dumps_create(loop);
    incidents->last_sequence = store_last_sequence(incidents->store);
    TAILQ_INIT(&incidents->open);
    TAILQ_INIT(&incidents->queries);
    free(folder);
    return incidents;
}

void incidents_await_every_stack(struct incidents *incidents, size_t subjects)
{
    dumps_await_all(incidents->dumps, subjects);
}

bool incidents_are_behind(const struct incidents *incidents)
{
    return dumps_are_behind(incidents->dumps);
}

void incidents_flush(struct incidents *incidents, int64_t deadline_ns)
{
    int64_t now_ns = clock_now_ns();

    incidents->flushing = true;
    /* A record without names is better than no record, so part of the time is kept for saving. */
    dumps_finish(incidents->dumps, now_ns + (deadline_ns - now_ns) / 3 * 2);
    for (struct incident *incident = TAILQ_FIRST(&incidents->open), *next; incident != NULL;
         incident = next) {
        next = TAILQ_NEXT(incident, entry);
        incident_complete(incident);
    }
    store_flush(incidents->store, deadline_ns);
}

void incidents_destroy(struct incidents **incidentsp)
{
    struct incidents *incidents = *incidentsp;

    if (incidents == NULL)
        return;
    *incidentsp = NULL;
    dumps_destroy(&incidents->dumps);
    store_close(&incidents->store);
    for (struct incident *incident = TAILQ_FIRST(&incidents->open), *next; incident != NULL;
         incident = next) {
        next = TAILQ_NEXT(incident, entry);
        incident_free(incident);
    }
    for (struct query *query = TAILQ_FIRST(&incidents->queries), *next; query != NULL;
         query = next) {
        next = TAILQ_NEXT(query, entry);
        query_free(query);
    }
    free(incidents);
}
