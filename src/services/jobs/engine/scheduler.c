/* scheduler.c: count the slots that jobs take, and keep the methods that wait for one in heaps, by
 * their oldest job. The queue itself is the driver's. */
#include "services/jobs/engine/scheduler.h"

#include "base/alloc.h"
#include "base/clock.h"

enum {
    /* Of a method that is idempotent and quick, up to so many more jobs than slots are sent, or its
     * workers would stand idle through every sync. */
    AHEAD_MAX = 128,
    PACED_MAX = 16,       /* of a paced method's jobs may wait for it in the router */
    IN_FLIGHT_MAX = 8192, /* well within what a worker may have unanswered */
};

/* What a slot is divided into, for the jobs of a batch to share. */
#define WHOLE_SLOT ((int64_t)1 << 28)

/* One method's jobs. It lasts even if a reload removes the method. */
struct backlog {
    char *method;
    struct slot_group *group;
    int64_t slots;
    int64_t batch;
    bool idempotent;

    int64_t oldest; /* no later than its first queued job that has no slot; 0 if it has none */
    int64_t in_flight;
    int64_t pacing; /* of those, how many wait for its rate, and so take none of its pool's slots */
    int64_t ahead;  /* grows while its jobs come back at once */
    bool is_quick;  /* its last one did */
    bool is_paced;  /* by a rate, or by throttling */
    int64_t resume_ns; /* 0 unless it is paused */
    size_t place;      /* in its group's heap, from 1; 0 if it is not there */
    UT_hash_handle hh;
};

/* One pool's slots for blocking methods, or those for deferred ones. */
struct slot_group {
    const struct pool *pool; /* NULL for methods that no pool serves, whose jobs wait */
    bool deferred;
    int64_t taken;         /* in parts of WHOLE_SLOT */
    struct backlog **heap; /* those that wait for nothing but a slot here; [1] is the oldest */
    size_t count, capacity;
    struct slot_group *next;
};

static struct {
    struct backlog *backlogs; /* a table */
    struct slot_group *groups;
    uint64_t catalog_version;
    int64_t in_flight;
    size_t backlogs_with_jobs;
    int64_t resume_ns; /* the soonest */
} scheduler = {.resume_ns = NEVER};

static void heap_put(struct slot_group *group, size_t place, struct backlog *backlog)
{
    group->heap[place] = backlog;
    backlog->place = place;
}

/* Puts the backlog where it belongs, starting from a place that is free for it. */
static void heap_sift(struct slot_group *group, size_t place, struct backlog *backlog)
{
    struct backlog **heap = group->heap;

    for (; place > 1 && backlog->oldest < heap[place / 2]->oldest; place /= 2)
        heap_put(group, place, heap[place / 2]);
    for (size_t child = 2 * place; child <= group->count; place = child, child *= 2) {
        child += child < group->count && heap[child + 1]->oldest < heap[child]->oldest;
        if (heap[child]->oldest >= backlog->oldest)
            break;
        heap_put(group, place, heap[child]);
    }
    heap_put(group, place, backlog);
}

static void heap_remove(struct backlog *backlog)
{
    struct slot_group *group = backlog->group;

    if (backlog->place == 0)
        return;

    struct backlog *last = group->heap[group->count--];
    if (last != backlog)
        heap_sift(group, backlog->place, last);
    backlog->place = 0;
}

static void heap_insert(struct backlog *backlog)
{
    struct slot_group *group = backlog->group;

    if (++group->count >= group->capacity) {
        group->capacity = 2 * group->count;
        group->heap = xreallocarray(group->heap, group->capacity, sizeof(struct backlog *));
    }
    heap_sift(group, group->count, backlog);
}

static int64_t slots_of(const struct slot_group *group)
{
    return group->pool != NULL ? group->pool->slots[group->deferred] : 0;
}

static int64_t ahead_of(const struct backlog *backlog)
{
    return backlog->idempotent && !backlog->is_paced && backlog->batch == 1 ? backlog->ahead : 0;
}

static bool is_at_own_limit(const struct backlog *backlog)
{
    if (backlog->is_paced)
        return backlog->in_flight >= backlog->slots ||
               backlog->pacing >= PACED_MAX * backlog->batch;
    return backlog->slots < slots_of(backlog->group) * backlog->batch &&
           backlog->in_flight >= backlog->slots + ahead_of(backlog);
}

/* A method that is held by its own max_in_flight or rate, or is paused, holds up no other. */
static void update(struct backlog *backlog)
{
    if (backlog->oldest == 0 || backlog->resume_ns != 0 || is_at_own_limit(backlog))
        heap_remove(backlog);
    else if (backlog->place == 0)
        heap_insert(backlog);
    else
        heap_sift(backlog->group, backlog->place, backlog);
}

static struct slot_group *group_of(const struct pool *pool, bool deferred)
{
    struct slot_group *group = scheduler.groups;

    while (group != NULL && (group->pool != pool || group->deferred != deferred))
        group = group->next;
    if (group == NULL) {
        group = xmalloc(sizeof(*group));
        *group = (struct slot_group){pool, deferred, .next = scheduler.groups};
        scheduler.groups = group;
    }
    return group;
}

static void look_up(struct backlog *backlog)
{
    static const struct method gone = {.batch = 1};
    const struct method *method = catalog_method(backlog->method);

    if (method == NULL)
        method = &gone;
    heap_remove(backlog);
    backlog->group = group_of(method->pool, method->deferred);
    backlog->slots = method->slots;
    backlog->batch = method->batch;
    backlog->idempotent = method->idempotent;
    update(backlog);
}

static void follow_catalog(void)
{
    if (scheduler.catalog_version == catalog.version)
        return;
    scheduler.catalog_version = catalog.version;
    for (struct backlog *each = scheduler.backlogs; each != NULL; each = each->hh.next)
        look_up(each);
}

static struct backlog *backlog_of(const char *method)
{
    struct backlog *backlog;

    follow_catalog();
    HASH_FIND_STR(scheduler.backlogs, method, backlog);
    if (backlog == NULL) {
        backlog = xcalloc(1, sizeof(*backlog));
        backlog->method = xstrdup(method);
        HASH_ADD_STR(scheduler.backlogs, method, backlog);
        look_up(backlog);
    }
    return backlog;
}

static void count_slot(struct slot slot, int change)
{
    scheduler.in_flight += change;
    if (slot.is_pacing)
        slot.backlog->pacing += change;
    else
        slot.group->taken += change * slot.share;
    slot.backlog->in_flight += change;
    update(slot.backlog);
}

struct slot scheduler_take(const char *method, const struct pool *pool)
{
    struct backlog *backlog = backlog_of(method);
    struct slot slot = {backlog, backlog->group, pool == NULL && backlog->is_paced,
                        howmany(WHOLE_SLOT, backlog->batch)};

    if (pool != NULL)
        slot.group = group_of(pool, backlog->group->deferred);
    count_slot(slot, 1);
    return slot;
}

void scheduler_set_paced(struct slot slot, bool is_paced)
{
    slot.backlog->is_paced = is_paced;
    update(slot.backlog);
}

void scheduler_seat(struct slot *slot)
{
    if (!slot->is_pacing)
        return;
    count_slot(*slot, -1);
    *slot = (struct slot){slot->backlog, slot->backlog->group, false, slot->share};
    count_slot(*slot, 1);
}

const char *scheduler_method(struct slot slot)
{
    return slot.backlog->method;
}

bool scheduler_is_paced(struct slot slot)
{
    return slot.backlog->is_paced;
}

bool scheduler_sends_ahead(struct slot slot)
{
    return ahead_of(slot.backlog) > 0;
}

void scheduler_return(struct slot *slot)
{
    if (slot->backlog != NULL)
        count_slot(*slot, -1);
    *slot = (struct slot){0};
}

void scheduler_report(struct slot slot, bool was_quick, int64_t resume_ns)
{
    if (slot.backlog == NULL)
        return;
    slot.backlog->is_quick = was_quick;
    slot.backlog->ahead =
        was_quick ? MIN(slot.backlog->ahead + 1, AHEAD_MAX) : slot.backlog->ahead / 2;
    slot.backlog->resume_ns = MAX(slot.backlog->resume_ns, resume_ns);
    if (resume_ns != 0)
        scheduler.resume_ns = MIN(scheduler.resume_ns, resume_ns);
    update(slot.backlog);
}

bool scheduler_is_quick(struct slot slot)
{
    return slot.backlog != NULL && slot.backlog->is_quick;
}

int64_t scheduler_room(const struct pool *pool)
{
    int64_t room = POOL_FULL;

    for (const struct slot_group *group = scheduler.groups; group != NULL; group = group->next) {
        const int64_t slots = pool->slots[group->deferred];
        const int64_t weight = slots > 0 ? POOL_FULL / slots : pool->heaviest;

        if (group->pool == pool)
            room -= group->taken / WHOLE_SLOT * weight +
                    group->taken % WHOLE_SLOT * weight / WHOLE_SLOT;
    }
    return room;
}

static void set_oldest(struct backlog *backlog, int64_t position)
{
    scheduler.backlogs_with_jobs -= backlog->oldest != 0;
    scheduler.backlogs_with_jobs += position != 0;
    backlog->oldest = position;
    update(backlog);
}

void scheduler_note_queued(const char *method, int64_t position)
{
    struct backlog *backlog = backlog_of(method);

    if (backlog->oldest == 0 || position < backlog->oldest)
        set_oldest(backlog, position);
}

void scheduler_set_oldest(const char *method, int64_t position)
{
    set_oldest(backlog_of(method), position);
}

static void end_pauses(int64_t now_ns)
{
    if (now_ns < scheduler.resume_ns)
        return;
    scheduler.resume_ns = NEVER;
    for (struct backlog *each = scheduler.backlogs; each != NULL; each = each->hh.next) {
        if (each->resume_ns > now_ns) {
            scheduler.resume_ns = MIN(scheduler.resume_ns, each->resume_ns);
        } else if (each->resume_ns != 0) {
            each->resume_ns = 0;
            update(each);
        }
    }
}

/* Only a group's oldest may start: jobs that were sent ahead of it without end would keep it from
 * ever finding a slot. */
const char *scheduler_next(int64_t now_ns, int64_t *position)
{
    const struct backlog *best = NULL;

    follow_catalog();
    end_pauses(now_ns);
    for (const struct slot_group *group = scheduler.groups; group != NULL; group = group->next) {
        const struct backlog *first = group->count > 0 ? group->heap[1] : NULL;

        if (first != NULL && group->taken / WHOLE_SLOT < slots_of(group) + ahead_of(first) &&
            (best == NULL || first->oldest < best->oldest))
            best = first;
    }
    if (best == NULL || scheduler.in_flight >= IN_FLIGHT_MAX)
        return NULL;
    *position = best->oldest;
    return best->method;
}

bool scheduler_has_queued(void)
{
    return scheduler.backlogs_with_jobs > 0;
}

int64_t scheduler_resume_ns(void)
{
    return scheduler.resume_ns;
}
