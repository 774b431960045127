/* outcome.c: say how a boot or a reload came out. Runs in the supervisor. */
#include "supervisor/reload/outcome.h"

#include "base/text.h"
#include "supervisor/children/router_child.h"
#include "supervisor/listeners.h"
#include "supervisor/reload/unserved.h"
#include "wire/pack.h"

static void announce_site(const struct config_pool *pool, const char *state_dir)
{
    const char *quote = strchr(state_dir, ' ') != NULL ? "'" : "";
    struct buf urls = {0};

    listeners_describe_site(&urls, pool->name);
    log_info("serving %s at %s; watch it with: mwpool top --state-dir %s%s%s", pool->web,
             buf_text(&urls), quote, state_dir, quote);
    buf_release(&urls);
}

void outcome_ready(void)
{
    const struct pool *pool;
    unsigned pools = 0;
    unsigned workers = 0;

    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        pools += !pool->service;
        workers += pool->service ? 0 : pool->serving->seat_count;
    }
    for (size_t i = 0; i < supervisor.config->pool_count; i++) {
        if (supervisor.config->pools[i].web != NULL)
            announce_site(&supervisor.config->pools[i], supervisor.config->state_dir);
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

static void pack_setting_if(struct buf *out, bool changed, const char *name)
{
    if (!changed)
        return;
    log_warning("the change to `%s` needs a restart", name);
    pack_text(out, name);
}

static void pack_needs_restart(struct buf *out, const struct config *config)
{
    pack_array(out, (size_t)config->needs_restart.state_dir + config->needs_restart.user +
                        config->needs_restart.listen);
    pack_setting_if(out, config->needs_restart.state_dir, "state_dir");
    pack_setting_if(out, config->needs_restart.user, "user");
    pack_setting_if(out, config->needs_restart.listen, "listen");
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
    pack_needs_restart(&members, supervisor.config);
    pack_text(&members, "unserved_jobs");
    unserved_pack(&members);

    pack_map(result, 3);
    buf_append(result, members.data, members.size);
    pack_map(&event, 4);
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
