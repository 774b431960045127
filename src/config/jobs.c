/* jobs.c: the `jobs` settings, and the pool of the store that they are for. Runs in the supervisor.
 */
#include "base/clock.h"
#include "base/text.h"
#include "build_config.h"
#include "config/settings.h"
#include "wire/message.h"
#include "wire/pack.h"

#ifdef HAVE_SQLITE
static const bool has_store = true;
#else
static const bool has_store = false;
#endif

enum {
    EVENT_GLOBS_MAX = 200,
    ENGINE_CONCURRENCY = 1000000, /* each job.wait takes a place */
    ENGINE_QUEUE_LIMIT = 100000,  /* the store takes nothing while it syncs */
    STORE_RETRIES = 3,            /* a job.wait outlives so many stores */
};

static bool read_jobs(const struct reading *reading)
{
    if (!has_store)
        return reading_refuse(reading, "this build has no job store, which needs SQLite");
    if (reading->node->kind != NODE_MAP && !node_is_null(reading->node))
        return reading_refuse(reading, "expected a map, as in {keep: 7d}");
    return section_read(reading->tree, &section_jobs, reading->node, reading->field);
}

static bool read_tag_glob(const struct reading *item)
{
    const struct strings *globs = item->field;
    const char *glob = reading_text(item);

    if (glob == NULL)
        return false;
    if (strlen(glob) > TAG_MAX || !text_is_utf8(span_of(glob)))
        return reading_refuse(item, "a glob is at most %d bytes of UTF-8", TAG_MAX);
    if (globs->count == EVENT_GLOBS_MAX)
        return reading_refuse(item, "there may be %d globs at most", EVENT_GLOBS_MAX);
    strings_add(item->tree, item->field, glob);
    return true;
}

const struct value_type type_jobs = {"map", SHAPE_MAP, read_jobs};
const struct value_type type_tag_globs = {"list of globs", SHAPE_LIST, .read_item = read_tag_glob};

void jobs_make_room(const struct config *config, struct config_pool *pool)
{
    pool->concurrency = ENGINE_CONCURRENCY;
    pool->queue_limit = ENGINE_QUEUE_LIMIT;
    pool->queue_bytes = MAX(pool->queue_bytes, 2 * config->max_message);
}

bool jobs_add_store(struct tree *tree, struct config *config)
{
    struct config_jobs *jobs = &config->jobs;

    if (!has_store)
        return true;
    if (node_find(tree->root, "jobs") == NULL &&
        !section_read(tree, &section_jobs, node_create(tree, NODE_MAP, tree->root->origin), jobs))
        return false;

    struct buf settings = {0};
    pack_map(&settings, 4);
    pack_text(&settings, "state_dir");
    pack_bin(&settings, span_of(config->state_dir));
    pack_key_uint(&settings, "keep_ms", (uint64_t)(jobs->keep_ns / MILLISECOND));
    pack_key_uint(&settings, "max_size", jobs->max_size);
    strings_pack(&settings, "events", &jobs->events);

    struct config_pool *pool = services_add(tree, config, "store", 1, &settings);
    jobs_make_room(config, pool);
    pool->retries = STORE_RETRIES;
    return true;
}
