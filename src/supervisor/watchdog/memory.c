/* memory.c: measure the room that the machine and the server's cgroups leave, and act before the
 * kernel's OOM killer has to. Runs in the supervisor. */
#include "supervisor/watchdog/memory.h"

#include <stdlib.h>

#include "base/text.h"
#include "config/cgroups.h"
#include "supervisor/children/child.h"
#include "supervisor/children/exit.h"
#include "supervisor/children/warm.h"
#include "supervisor/owner.h"
#include "supervisor/watchdog/shortage.h"

/* A retired worker has this long to give its memory back before the next one is retired. */
#define RELIEF_NS SECOND

static const struct {
    const char *limit, *usage;
    const char *caches[3]; /* in memory.stat */
} versions[] = {
    {"memory.max", "memory.current", {"\nactive_file ", "\ninactive_file ", "\nslab_reclaimable "}},
    {"memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"\ntotal_active_file ", "\ntotal_inactive_file "}},
};

struct measurement {
    int64_t machine_bytes;
    struct memory_room tightest;
    struct buf file;
};

static struct {
    struct alarm alarm;
    struct memory_room room;
    uint64_t retired; /* a child's id */
    int64_t retired_ns;
} memory;

static void measure_group(void *context, const char *folder)
{
    struct measurement *measured = context;

    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        int64_t limit = strtoll(cgroup_read(folder, versions[i].limit, &measured->file), NULL, 10);

        if (limit <= 0 || limit >= measured->machine_bytes)
            continue;

        int64_t used = strtoll(cgroup_read(folder, versions[i].usage, &measured->file), NULL, 10);
        const char *stat = cgroup_read(folder, "memory.stat", &measured->file);
        for (size_t j = 0; j < COUNT_OF(versions[i].caches) && versions[i].caches[j] != NULL; j++)
            used -= (int64_t)proc_labelled(stat, versions[i].caches[j], 10);

        struct memory_room room = {limit, CLAMP(limit - used, 0, limit)};
        if (shortage_margin(room) < shortage_margin(measured->tightest))
            measured->tightest = room;
    }
}

static struct memory_room measure_room(void)
{
    struct measurement measured = {.machine_bytes = INT64_MAX, .tightest = {INT64_MAX, INT64_MAX}};
    const char *info = cgroup_read("/proc", "meminfo", &measured.file);

    if (strstr(info, "\nMemAvailable:") != NULL) {
        measured.machine_bytes = (int64_t)(proc_labelled(info, "MemTotal:", 10) * KIB);
        measured.tightest = (struct memory_room){
            measured.machine_bytes, (int64_t)(proc_labelled(info, "\nMemAvailable:", 10) * KIB)};
    }
    cgroups_visit(CGROUPS_MEMBERSHIP, CGROUPS_MOUNT, "memory", measure_group, &measured);
    buf_release(&measured.file);
    return measured.tightest;
}

static void retire(struct child *worker, int64_t bytes)
{
    struct buf account = {0};

    buf_printf(&account,
               "was retired, because memory is nearly out (%s left of %s) and it has grown from %s "
               "to %s since its boot",
               text_size((uint64_t)memory.room.available).text,
               text_size((uint64_t)memory.room.limit).text,
               text_size((uint64_t)worker->boot_bytes).text, text_size((uint64_t)bytes).text);
    exit_retire(worker,
                &(struct exit_cause){.kind = INCIDENT_CRASHED,
                                     .account = buf_text(&account),
                                     .diagnosis = diagnosis_out_of_memory((uint64_t)bytes)});
    buf_release(&account);
    memory.retired = worker->id;
    memory.retired_ns = clock_now_ns();
}

static void retire_the_most_grown(void)
{
    struct child *chosen = NULL;
    struct child *child;
    int64_t most = 0;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (!child->routed || child->life.state != CHILD_SERVING || child->boot_bytes < 0 ||
            child->generation->pool->service)
            continue;

        int64_t bytes = warm_total_bytes(child, proc_anonymous_bytes);
        if (bytes - child->boot_bytes > most &&
            shortage_blames(memory.room, child->boot_bytes, bytes)) {
            chosen = child;
            most = bytes - child->boot_bytes;
        }
    }
    if (chosen != NULL)
        retire(chosen, chosen->boot_bytes + most);
}

/* An executor may fill the machine, and its workers may hold what its later tasks need, so none is
 * retired. One that grows gives its stack instead, once in a task, in case the kernel kills it. */
static void take_early_stack(struct child *worker)
{
    const int64_t bytes = proc_anonymous_bytes(worker->pid);
    const uint64_t attempt = child_page(worker)->holder;
    struct buf account = {0};

    if (attempt == 0 || attempt == worker->early_stack.attempt || worker->capturing ||
        bytes - worker->early_stack.bytes <= memory.room.available / 2 ||
        !shortage_blames(memory.room, worker->boot_bytes, bytes))
        return;
    buf_printf(&account, "had grown to %s when memory was nearly out (%s left of %s)",
               text_size((uint64_t)bytes).text, text_size((uint64_t)memory.room.available).text,
               text_size((uint64_t)memory.room.limit).text);

    const struct exit_cause cause = {.kind = INCIDENT_CRASHED,
                                     .account = buf_text(&account),
                                     .diagnosis = diagnosis_out_of_memory((uint64_t)bytes)};
    worker->early_stack =
        (struct early_stack){exit_take_live_stack(worker, &cause), attempt, bytes};
    buf_release(&account);
}

static void take_early_stacks(void)
{
    struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->routed &&
            (child->life.state == CHILD_SERVING || child->life.state == CHILD_DRAINING))
            take_early_stack(child);
    }
}

static bool awaits_relief(void)
{
    const struct child *retired = child_with_id(memory.retired);

    return retired != NULL && child_is_present(retired) &&
           clock_now_ns() < memory.retired_ns + RELIEF_NS;
}

void memory_look(void *unused UNUSED)
{
    struct memory_room before = memory.room;

    memory.room = measure_room();

    const bool is_short = shortage_margin(memory.room) < 0;
    if (is_short && owner_pid() != 0)
        take_early_stacks();
    else if (is_short && supervisor.phase == PHASE_SERVING && !awaits_relief())
        retire_the_most_grown();

    int64_t gap_ns = shortage_gap_ns(memory.room, before);
    alarm_set(&memory.alarm, gap_ns < SECOND ? clock_now_ns() + gap_ns : NEVER);
}

bool memory_has_room_for(int64_t bytes)
{
    return shortage_margin(memory.room) >= bytes;
}

void memory_start(void)
{
    alarm_init(&memory.alarm, supervisor.loop, memory_look, NULL);
    memory_look(NULL);
}

void memory_stop(void)
{
    alarm_set(&memory.alarm, NEVER);
}
