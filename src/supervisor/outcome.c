/* outcome.c: say how a boot or a reload came out. Runs in the supervisor. */
#include "supervisor/outcome.h"

#include "base/text.h"
#include "supervisor/router_child.h"
#include "wire/pack.h"

#define RELOAD_TAG "mwpool/reload"

void outcome_ready(void)
{
    const struct pool *pool;
    unsigned pools = 0;
    unsigned workers = 0;

    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        pools += !pool->service;
        workers += pool->service ? 0 : pool->serving->seat_count;
    }
    log_info("ready: %u worker%s in %u pool%s, after %s", workers, workers == 1 ? "" : "s", pools,
             pools == 1 ? "" : "s", text_duration(clock_now_ns() - supervisor.started_ns).text);
}

void outcome_failure(const char *headline, const char *why)
{
    size_t size = strcspn(why, "\n");

    log_error("%s: %.*s", headline, (int)size, why);
    while (why[size] != '\0' && why[size + 1] != '\0') {
        why += size + 1;
        size = strcspn(why, "\n");
        log_error("  %.*s", (int)size, why);
    }
}

static bool same_text(const char *a, const char *b)
{
    return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

static bool same_bytes(const struct buf *a, const struct buf *b)
{
    return a->size == b->size && (a->size == 0 || memcmp(a->data, b->data, a->size) == 0);
}

static bool same_strings(const struct strings *a, const struct strings *b)
{
    bool same = a->count == b->count;

    for (size_t i = 0; same && i < a->count; i++)
        same = same_text(a->items[i], b->items[i]);
    return same;
}

static bool same_listener(const struct config_listener *a, const struct config_listener *b)
{
    return same_text(a->name, b->name) && a->has_mode == b->has_mode && a->mode == b->mode &&
           a->group == b->group && a->text_errors == b->text_errors && a->auth == b->auth &&
           memcmp(a->secret_key, b->secret_key, sizeof(a->secret_key)) == 0 &&
           same_bytes(&a->client_keys, &b->client_keys) && same_text(a->opaque, b->opaque) &&
           same_bytes(&a->error_reply, &b->error_reply) && same_strings(&a->allow, &b->allow) &&
           same_strings(&a->tokens, &b->tokens) && a->max_body == b->max_body &&
           same_bytes(&a->nats.encoded, &b->nats.encoded) &&
           same_text(a->tls_certificate, b->tls_certificate) && same_text(a->tls_key, b->tls_key);
}

static bool same_listeners(const struct config *a, const struct config *b)
{
    bool same = a->listener_count == b->listener_count;

    for (size_t i = 0; same && i < a->listener_count; i++) {
        same = false;
        for (size_t j = 0; !same && j < b->listener_count; j++)
            same = same_listener(&a->listeners[i], &b->listeners[j]);
    }
    return same;
}

static void pack_needs_restart(struct buf *out)
{
    const struct config *applied = supervisor.first_config;
    const struct config *wanted = supervisor.config;
    const char *names[4];
    size_t count = 0;

    if (!same_text(applied->state_dir, wanted->state_dir))
        names[count++] = "state_dir";
    if (!same_text(applied->user.name, wanted->user.name))
        names[count++] = "user";
    if (!same_listeners(applied, wanted))
        names[count++] = "listen";
    if (!config_jobs_are_same(&applied->jobs, &wanted->jobs))
        names[count++] = "jobs";
    pack_array(out, count);
    for (size_t i = 0; i < count; i++) {
        log_warning("the change to `%s` needs a restart", names[i]);
        pack_text(out, names[i]);
    }
}

static void pack_pools(struct buf *out)
{
    const struct pool *pool;

    pack_array(out, supervisor.config->pool_count);
    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        if (pool->serving == NULL || pool->service)
            continue;
        log_info("reloaded: pool %s serves generation %u", pool->name, pool->serving->number);
        pack_map(out, 2);
        pack_key_text(out, "name", pool->name);
        pack_key_uint(out, "generation", pool->serving->number);
    }
}

void outcome_reload(struct buf *result)
{
    struct buf members = {0};
    struct buf event = {0};

    pack_text(&members, "pools");
    pack_pools(&members);
    pack_text(&members, "needs_restart");
    pack_needs_restart(&members);

    pack_map(result, 2);
    buf_append(result, members.data, members.size);
    pack_map(&event, 3);
    pack_key_bool(&event, "ok", true);
    buf_append(&event, members.data, members.size);
    router_fire(RELOAD_TAG, buf_span(&event));
    buf_release(&event);
    buf_release(&members);
}

void outcome_rollback_event(const char *why)
{
    struct buf event = {0};

    pack_map(&event, 2);
    pack_key_bool(&event, "ok", false);
    pack_key_text(&event, "reason", why);
    router_fire(RELOAD_TAG, buf_span(&event));
    buf_release(&event);
}
