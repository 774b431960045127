/* generation.c: start a template, and keep its generation until the last of it has gone. Runs in
 * the supervisor. Owns the template and its workers. */
#include "supervisor/children/generation.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/paths.h"
#include "channel/child.h"
#include "supervisor/children/child.h"
#include "supervisor/children/router_child.h"
#include "supervisor/children/scratch.h"
#include "supervisor/children/snapshot.h"
#include "supervisor/children/spares.h"
#include "supervisor/children/sweep.h"
#include "supervisor/listeners.h"
#include "supervisor/process.h"
#include "supervisor/state_dir.h"
#include "wire/pack.h"

/* The router bounds each attempt, and a handler may set its own limit, so this is a backstop. */
#define DRAIN_LIMIT_NS (SECOND * 60 * 60 * 24)

/* Once one worker is ready, the others get this long to join it, so that a generation seldom
 * takes over at less than full strength; and the time to load the code, one after another. */
#define STRAGGLER_NS (500 * MILLISECOND)

static void pack_modules(struct buf *out, const struct snapshot *snapshot)
{
    pack_text(out, "modules");
    pack_array(out, snapshot->module_count);
    for (size_t i = 0; i < snapshot->module_count; i++)
        pack_text(out, snapshot->modules[i].path);
    pack_text(out, "kept_modules");
    pack_array(out, snapshot->module_count);
    for (size_t i = 0; i < snapshot->module_count; i++) {
        char path[64] = "";

        if (snapshot->modules[i].fd >= 0)
            snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), snapshot->modules[i].fd);
        pack_text(out, path);
    }
}

static void pack_commands(struct buf *out, const struct config_pool *pool)
{
    pack_map(out, pool->exec.count);
    for (size_t i = 0; i < pool->exec.count; i++) {
        const char *command = pool->exec.items[i];
        char *method = xmemdup(command, strcspn(command, "="));
        const struct config_method *settings = config_find_method(pool, method);

        pack_text(out, method);
        pack_map(out, 2);
        pack_key_text(out, "command", command + strlen(method) + 1);
        pack_key_bool(out, "allow_options", settings != NULL && settings->allow_options);
        free(method);
    }
}

static void pack_stdio(struct buf *out, const struct config_pool *pool,
                       const struct snapshot *snapshot)
{
    const struct config_stdio *stdio = &pool->stdio;

    if (stdio->command.count == 0) {
        pack_nil(out);
        return;
    }
    pack_map(out, 3);
    pack_key_uint(out, "boot_timeout_ns", (uint64_t)pool->boot_timeout_ns);
    pack_text(out, "command");
    pack_array(out, snapshot->word_count);
    for (size_t i = 0; i < snapshot->word_count; i++)
        pack_bin(out, span_of(snapshot->words[i].text));
    pack_text(out, "methods");
    pack_map(out, stdio->methods.count);
    for (size_t i = 0; i < stdio->methods.count; i++) {
        const struct config_method *set = config_find_method(pool, stdio->methods.items[i]);

        pack_key_uint(
            out, stdio->methods.items[i],
            (uint64_t)(set != NULL && set->has_timeout ? set->timeout_ns : pool->timeout_ns));
    }
}

static void pack_batches(struct buf *out, const struct config_pool *pool)
{
    size_t count = 0;

    for (size_t i = 0; i < pool->method_count; i++)
        count += pool->methods[i].has_batch;
    pack_map(out, count);
    for (size_t i = 0; i < pool->method_count; i++)
        if (pool->methods[i].has_batch)
            pack_key_uint(out, pool->methods[i].name, pool->methods[i].batch);
}

static void pack_settings(struct buf *out, const struct generation *generation,
                          const struct config *settings, const struct config_pool *config)
{
    pack_map(out, 21);
    pack_key_text(out, "pool", config->name);
    pack_key_uint(out, "generation", generation->number);
    pack_key_bool(out, "service", config->service);
    pack_key_bool(out, "preload", config->preload);
    pack_key_bool(out, "strict_fork", config->strict_fork);
    pack_modules(out, generation->snapshot);
    pack_text(out, "exec");
    pack_commands(out, config);
    pack_text(out, "stdio");
    pack_stdio(out, config, generation->snapshot);
    pack_text(out, "batch");
    pack_batches(out, config);
    pack_key_text(out, "python", config->web == NULL ? generation->snapshot->python : NULL);
    pack_key_text(out, "web", config->web != NULL ? generation->snapshot->python : NULL);
    pack_key_uint(out, "threads", config->threads);
    pack_key_text(out, "interface", config_interface_name(config));
    pack_text(out, "config");
    buf_append(out, config->config.data, config->config.size);
    pack_key_uint(out, "max_message", settings->max_message);
    pack_key_uint(out, "max_memory", config->max_memory);
    pack_key_uint(out, "timeout_ns", (uint64_t)config->timeout_ns);
    pack_key_uint(out, "close_timeout_ns", (uint64_t)config->close_timeout_ns);
    pack_key_uint(out, "log_level", settings->log_style.level);
    pack_key_bool(out, "log_json", settings->log_style.json);
}

void generation_hear_template(void *template, struct link_message *message)
{
    if (!child_take_failure(template, message) && message->type == FROM_TEMPLATE_LOADED)
        child_event(template, ON_READY);
}

/* The caller frees the list, which borrows its strings. */
static const char **template_arguments(const struct generation *generation, const char *script)
{
    const struct strings *executor = &generation->config->executor;
    const char **arguments = xcalloc(executor->count + 3, sizeof(*arguments));

    if (executor->count > 0) {
        memcpy(arguments, executor->items, executor->count * sizeof(*arguments));
        arguments[executor->count] = script;
        arguments[executor->count + 1] = "executor";
    } else if (generation->snapshot->python != NULL) {
        arguments[0] = generation->snapshot->interpreter;
        arguments[1] = script;
    } else {
        arguments[0] = paths_template();
    }
    return arguments;
}

static bool spawn_template(struct child *template, int link_fd)
{
    const struct generation *generation = template->generation;
    const struct snapshot *code = generation->snapshot;
    char *script = paths_join(paths_python_runtime(), "boot.py");
    const char **arguments = template_arguments(generation, script);
    struct program program = {arguments[0], arguments, &generation->config->env, code->directory,
                              code->directory_fd};
    bool spawned = process_spawn(template, link_fd, &program);

    free(arguments);
    free(script);
    return spawned;
}

static int descriptor_for(const struct generation *generation)
{
    const struct config_pool *config = generation->config;

    if (!config->service)
        return generation->snapshot->source_fd;
    return config->listener != NULL ? listeners_socket(config->listener) : state_dir_fd();
}

static struct child *start_template(struct generation *generation, const struct config *settings)
{
    int link_fd = -1;
    struct child *template = child_create(ROLE_TEMPLATE, generation, &generation->limits,
                                          generation_hear_template, &link_fd);

    if (template == NULL)
        return NULL;

    struct buf encoded = {0};
    pack_settings(&encoded, generation, settings, generation->config);
    const int fd = descriptor_for(generation);
    struct link_message message = {
        .type = TO_TEMPLATE_SETTINGS, .body = buf_span(&encoded), .fds = {fd}, .fd_count = fd >= 0};
    if (!link_send(template->link, &message) || !spawn_template(template, link_fd))
        child_destroy(&template);
    fd_close(&link_fd);
    buf_release(&encoded);
    return template;
}

static struct generation *create_next(struct pool *pool, uint32_t number,
                                      const struct config_pool *config, struct worker_range range)
{
    struct generation *generation = xcalloc(1, sizeof(*generation));

    generation->pool = pool;
    generation->number = generation->deployed = number;
    generation->config = config;
    generation->limits = (struct child_limits){
        .boot_ns = config->boot_timeout_ns,
        /* An executor's initializer is the user's work, and runs to its end like a task. */
        .dismissed_ns = config->executor.count > 0 ? config->boot_timeout_ns : 0,
        .drain_ns = DRAIN_LIMIT_NS + config->timeout_ns,
        .close_ns = config->close_timeout_ns,
        .evidence_ns = 2 * EVIDENCE_LIMIT_NS,
    };
    generation->timeout_ns = config->timeout_ns;
    generation->kill_memory = config->kill_memory;
    generation->serves_site = config->web != NULL;
    generation->has_program = config->stdio.command.count > 0;
    generation->preloaded = config->preload;
    generation->range = range;
    generation_resize(generation, pool->serving != NULL ? pool->serving->seat_count : 0);
    TAILQ_INIT(&generation->workers);
    TAILQ_INSERT_TAIL(&pool->generations, generation, entry);
    pool->next = generation;
    return generation;
}

static void boot(struct generation *generation, const struct config *settings,
                 struct snapshot *snapshot)
{
    generation->snapshot =
        snapshot != NULL ? snapshot_hold(snapshot) : snapshot_take(generation->config);
    if (generation->snapshot != NULL)
        generation->template = start_template(generation, settings);
    if (generation->template == NULL)
        buf_printf(&generation->failure, "cannot start its template: %s", strerror(errno));
}

void generation_start(struct pool *pool, const struct config *settings,
                      const struct config_pool *config, struct worker_range range,
                      struct snapshot *snapshot)
{
    boot(create_next(pool, ++pool->last_generation, config, range), settings, snapshot);
}

static bool is_current(const struct generation *generation, const struct config *settings,
                       const struct config_pool *config)
{
    struct buf had = {0};
    struct buf wanted = {0};

    pack_settings(&had, generation, supervisor.config, generation->config);
    pack_settings(&wanted, generation, settings, config);

    bool same = !had.failed && !wanted.failed && span_equal(buf_span(&had), buf_span(&wanted));
    buf_release(&had);
    buf_release(&wanted);
    return same;
}

void generation_reload_service(struct pool *pool, const struct config *settings,
                               const struct config_pool *config)
{
    const struct generation *serving = pool->serving;

    if (!config->reads_files && is_current(serving, settings, config))
        return;

    struct generation *next = create_next(pool, serving->number, config, serving->range);
    next->inherits = next->launched = true;
    next->ready_ns = serving->ready_ns;
    buf_append(&next->methods, serving->methods.data, serving->methods.size);
    boot(next, settings, serving->snapshot);
}

void generation_inherit(struct generation *generation, struct generation *from,
                        const struct config *settings)
{
    struct buf encoded = {0};
    struct child *worker;

    pack_settings(&encoded, generation, settings, generation->config);
    TAILQ_CONCAT(&generation->workers, &from->workers, sibling);
    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        worker->generation = generation;
        worker->settings_sent_ns = clock_now_ns();
        /* If it cannot be told, the watchdog deals with it. */
        if (worker->link != NULL && !encoded.failed)
            link_send(worker->link, &(struct link_message){.type = TO_SERVICE_SETTINGS,
                                                           .body = buf_span(&encoded)});
    }
    buf_release(&encoded);
}

void generation_adopt_template(struct child *worker)
{
    struct generation *generation = worker->generation;

    router_withdraw(worker);
    TAILQ_REMOVE(&generation->workers, worker, sibling);
    worker->role = ROLE_TEMPLATE;
    generation->starter = generation->template;
    generation->template = worker;
    generation->preloaded = true;
    generation->next_seat = 0;
    generation->launched = false;
    child_event(generation->starter, ON_CLOSE);
}

void generation_resize(struct generation *generation, uint32_t seat_count)
{
    seat_count = CLAMP(seat_count, generation->range.min, generation->range.max);
    for (uint32_t i = 0; generation->seat_count < seat_count; i++) {
        generation->seat_count += !generation->seats[i];
        generation->seats[i] = true;
    }
    for (uint32_t i = CONFIG_WORKERS_MAX - 1; generation->seat_count > seat_count; i--) {
        generation->seat_count -= generation->seats[i];
        generation->seats[i] = false;
    }
    generation->resized_ns = clock_now_ns();
}

bool generation_can_fork(const struct generation *generation)
{
    return generation->template != NULL && generation->template->life.state == CHILD_SERVING;
}

bool generation_has_serving_worker(const struct generation *generation)
{
    const struct child *worker;

    TAILQ_FOREACH (worker, &generation->workers, sibling)
        if (worker->life.state == CHILD_SERVING)
            return true;
    return false;
}

bool generation_prepare(const struct generation *generation, size_t count)
{
    return !generation->config->private_tmp || scratch_prepare(count);
}

enum readiness generation_readiness(struct generation *generation)
{
    const struct child *template = generation->template;
    bool serving = false;
    bool pending = !generation->launched;
    struct child *worker;

    if (template == NULL || template->exit_counted)
        return READINESS_FAILED;
    if (generation->inherits)
        return generation_can_fork(generation) ? READINESS_READY : READINESS_PENDING;
    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        serving |= worker->life.state == CHILD_SERVING;
        pending |= worker->life.state != CHILD_SERVING && !worker->exit_counted;
    }
    /* An executor's first task waits for no straggler. Its other workers may be waiting, with no
     * limit, for one that has failed. */
    if (generation->config->executor.count > 0 && (serving || generation->failure.size > 0))
        return serving ? READINESS_READY : READINESS_FAILED;
    if (!serving)
        return pending ? READINESS_PENDING : READINESS_FAILED;

    int64_t wait_until_ns =
        generation->ready_ns + STRAGGLER_NS + generation->load_ns * generation->seat_count;
    return pending && !supervisor_time_has_come(wait_until_ns) ? READINESS_PENDING
                                                               : READINESS_READY;
}

void generation_drain_service(struct child *worker)
{
    if (!worker->routed || worker->link == NULL || worker->told_to_drain)
        return;
    worker->told_to_drain = worker->has_callers = true;
    worker->settings_sent_ns = clock_now_ns();
    /* If it cannot be told, the watchdog deals with it. */
    link_send(worker->link, &(struct link_message){.type = TO_SERVICE_DRAIN});
}

void generation_retire(struct generation **generationp)
{
    struct generation *generation = *generationp;
    struct child *worker;

    if (generation == NULL)
        return;
    *generationp = NULL;
    generation->config = NULL;
    TAILQ_FOREACH (worker, &generation->workers, sibling) {
        if (generation->pool->service && generation->pool->serving == NULL)
            generation_drain_service(worker);
        child_dismiss(worker);
    }
}

void generation_destroy(struct generation *generation)
{
    while (!TAILQ_EMPTY(&generation->workers)) {
        struct child *worker = TAILQ_FIRST(&generation->workers);

        scratch_discard(&worker->scratch);
        child_destroy(&worker);
    }
    if (generation->template != NULL)
        scratch_discard(&generation->template->scratch);
    child_destroy(&generation->template);
    child_destroy(&generation->starter);
    snapshot_release(&generation->snapshot);
    TAILQ_REMOVE(&generation->pool->generations, generation, entry);
    buf_release(&generation->methods);
    buf_release(&generation->failure);
    free(generation);
}

/* At the end of a stop every call has its answer, and no slow caller is waited for. */
static bool is_done(const struct child *worker)
{
    return worker->life.state == CHILD_DRAINING && worker->drained && !worker->capturing &&
           (!worker->has_callers || supervisor.phase >= PHASE_CLOSING);
}

void generation_tidy(struct generation *generation)
{
    struct child *template = generation->template;
    const struct child *starter = generation->starter;
    bool in_use = generation->config != NULL || (starter != NULL && child_is_present(starter));
    bool may_close = !spares_are_closing(generation->pool);

    for (struct child *worker = TAILQ_FIRST(&generation->workers), *next; worker; worker = next) {
        next = TAILQ_NEXT(worker, sibling);
        if (may_close && is_done(worker))
            child_event(worker, ON_CLOSE);
        in_use |= child_is_present(worker);
        if (worker->life.state == CHILD_GONE && !worker->routed)
            child_destroy(&worker);
    }
    if (in_use)
        return;

    /* Only now, because the workers were using the resources that it shares. */
    if (template != NULL && template->life.state != CHILD_GONE) {
        if (lifecycle_transition(template->life.state, ON_CLOSE).next != template->life.state)
            child_event(template, ON_CLOSE);
    } else if (TAILQ_EMPTY(&generation->workers)) {
        if (template != NULL)
            sweep_after(template);
        generation_destroy(generation);
    }
}
