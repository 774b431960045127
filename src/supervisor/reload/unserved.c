/* unserved.c: hold the services' counts of waiting jobs against the routes. Runs in the supervisor.
 * Owns the list of the methods that are missing. */
#include "supervisor/reload/unserved.h"

#include <inttypes.h>
#include <stdlib.h>
#include <uthash.h>

#include "base/alloc.h"
#include "base/text.h"
#include "channel/child.h"
#include "supervisor/children/router_child.h"
#include "wire/pack.h"
#include "wire/read.h"

#define ASK_PATIENCE_NS SECOND

struct unserved {
    struct {
        char service[POOL_NAME_SIZE];
        char method[METHOD_NAME_MAX + 1];
    } key;
    uint64_t jobs;
    UT_hash_handle hh;
};

static struct unserved *listed; /* a table */

static void release(struct unserved **table)
{
    struct unserved *next = *table;

    HASH_CLEAR(hh, *table);
    while (next != NULL) {
        struct unserved *each = next;

        next = each->hh.next;
        free(each);
    }
}

static void add(const struct unserved *found, struct unserved *earlier)
{
    struct unserved *entry = xmalloc(sizeof(*entry));
    const struct unserved *known;

    *entry = *found;
    HASH_ADD(hh, listed, key, sizeof(entry->key), entry);
    HASH_FIND(hh, earlier, &found->key, sizeof(found->key), known);
    if (known == NULL)
        log_warning("%" PRIu64 " %s in %s for the method \"%s\", which no pool serves", found->jobs,
                    found->jobs == 1 ? "job waits" : "jobs wait", found->key.service,
                    found->key.method);
}

static void review_service(const struct pool *service, struct unserved *earlier)
{
    struct span rest = buf_span(&service->waiting_jobs), method;
    uint64_t jobs;

    while (read_str(&rest, &method) && read_uint(&rest, &jobs)) {
        struct unserved found = {.jobs = jobs};

        text_copy(found.key.service, sizeof(found.key.service), span_of(service->name));
        text_copy(found.key.method, sizeof(found.key.method), method);
        if (text_is_utf8(method) && router_lacks_method(found.key.method))
            add(&found, earlier);
    }
}

void unserved_review(void)
{
    struct unserved *earlier = listed;
    const struct pool *pool;
    struct buf list = {0};

    if (unserved_is_awaited()) /* an old count might name jobs that have ended since */
        return;
    listed = NULL;
    TAILQ_FOREACH (pool, &supervisor.pools, entry)
        review_service(pool, earlier);
    if (listed == NULL && earlier == NULL)
        return;
    release(&earlier);
    unserved_pack(&list);
    if (router_is_up() && !list.failed)
        router_send(TO_ROUTER_UNSERVED_JOBS, (struct span){0}, buf_span(&list));
    buf_release(&list);
}

void unserved_take_report(struct pool *service, struct span waiting)
{
    service->jobs_asked_ns = 0;
    buf_clear(&service->waiting_jobs);
    buf_append(&service->waiting_jobs, waiting.data, waiting.size);
    unserved_review();
}

void unserved_ask(void)
{
    const struct child *child;

    TAILQ_FOREACH (child, &supervisor.children, entry) {
        if (child->role == ROLE_WORKER && child->generation->pool->service && child->link != NULL &&
            link_send(child->link, &(struct link_message){.type = TO_SERVICE_COUNT_JOBS}))
            child->generation->pool->jobs_asked_ns = clock_now_ns();
    }
}

bool unserved_is_awaited(void)
{
    const struct pool *pool;

    TAILQ_FOREACH (pool, &supervisor.pools, entry) {
        if (pool->jobs_asked_ns != 0 &&
            !supervisor_time_has_come(pool->jobs_asked_ns + ASK_PATIENCE_NS))
            return true;
    }
    return false;
}

void unserved_pack(struct buf *out)
{
    pack_array(out, HASH_COUNT(listed));
    for (const struct unserved *each = listed; each != NULL; each = each->hh.next) {
        pack_map(out, 3);
        pack_key_text(out, "method", each->key.method);
        pack_key_uint(out, "jobs", each->jobs);
        pack_key_text(out, "service", each->key.service);
    }
}

void unserved_release(void)
{
    release(&listed);
}
