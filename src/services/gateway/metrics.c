/* metrics.c: write the router's figures as Prometheus reads them. Runs in the gateway. Every label
 * is a name from the settings, the served code or a fixed list; none comes from a request. */
#include "services/gateway/metrics.h"

#include <inttypes.h>

#include "services/gateway/figures.h"

#define MEDIA_TYPE "text/plain; version=0.0.4; charset=utf-8"

enum {
    STORE_PATIENCE_MS = 500, /* after which the scrape goes without the jobs */
    LABELS_MAX = 3,
};

struct label {
    const char *name;
    msgpack_object value; /* a string or a number */
};

/* The family being written, and the labels that its next samples share. */
struct page {
    struct buf *out;
    const char *family;
    const char *key; /* the family's member in pool.status */
    struct label labels[LABELS_MAX];
    size_t label_count;
};

enum scope {
    OF_SERVER,
    OF_POOL,
    OF_METHOD,
    OF_SITE,
};

static void write_value(struct buf *out, msgpack_object value)
{
    if (value.type == MSGPACK_OBJECT_FLOAT64 || value.type == MSGPACK_OBJECT_FLOAT32) {
        buf_printf(out, "%.15g", value.via.f64);
    } else if (value.type != MSGPACK_OBJECT_STR) {
        buf_printf(out, "%" PRIu64, value.via.u64);
    } else {
        for (size_t i = 0; i < value.via.str.size; i++) {
            char letter = value.via.str.ptr[i];

            if (letter == '\\' || letter == '"' || letter == '\n')
                buf_append(out, "\\", 1);
            buf_append(out, letter == '\n' ? "n" : &letter, 1);
        }
    }
}

static void write_sample(const struct page *page, const char *suffix, msgpack_object value)
{
    buf_printf(page->out, "%s%s", page->family, suffix);
    for (size_t i = 0; i < page->label_count; i++) {
        buf_printf(page->out, "%c%s=\"", i == 0 ? '{' : ',', page->labels[i].name);
        write_value(page->out, page->labels[i].value);
        buf_append(page->out, "\"", 1);
    }
    buf_printf(page->out, "%s ", page->label_count > 0 ? "}" : "");
    write_value(page->out, value);
    buf_append(page->out, "\n", 1);
}

static struct page with(const struct page *page, const char *name, msgpack_object value)
{
    struct page narrower = *page;

    narrower.labels[narrower.label_count++] = (struct label){name, value};
    return narrower;
}

static void write_labelled(const struct page *page, struct label label, const char *suffix,
                           msgpack_object value)
{
    struct page narrower = with(page, label.name, label.value);

    write_sample(&narrower, suffix, value);
}

static void write_each(const struct page *page, const char *label, msgpack_object counts)
{
    for (size_t i = 0; counts.type == MSGPACK_OBJECT_MAP && i < counts.via.map.size; i++)
        write_labelled(page, (struct label){label, counts.via.map.ptr[i].key}, "",
                       counts.via.map.ptr[i].val);
}

static void write_member(const struct page *page, msgpack_object subject)
{
    write_sample(page, "", mw_member(subject, page->key));
}

static void write_requests(const struct page *page, msgpack_object method)
{
    msgpack_object errors = mw_member(method, "errors");
    msgpack_object succeeded = mw_member(method, "answered");

    for (size_t i = 0; i < errors.via.map.size; i++)
        succeeded.via.u64 -= errors.via.map.ptr[i].val.via.u64;
    write_labelled(page, (struct label){"code", mw_text(mw_code_name(MW_OK))}, "", succeeded);
    write_each(page, "code", errors);
}

static void write_histogram(const struct page *page, msgpack_object method)
{
    msgpack_object histogram = mw_member(method, page->key);
    msgpack_object_array buckets = mw_member(histogram, "buckets").via.array;
    msgpack_object count = mw_member(histogram, "count");

    if (histogram.type != MSGPACK_OBJECT_MAP || count.via.u64 == 0)
        return; /* a method that nobody calls is not worth so many series */
    for (size_t i = 0; i < buckets.size; i++) {
        const msgpack_object *pair = buckets.ptr[i].via.array.ptr;

        write_labelled(page, (struct label){"le", pair[0]}, "_bucket", pair[1]);
    }
    write_labelled(page, (struct label){"le", mw_text("+Inf")}, "_bucket", count);
    write_sample(page, "_sum", mw_member(histogram, "sum"));
    write_sample(page, "_count", count);
}

static void write_readiness(const struct page *page, msgpack_object pool)
{
    write_sample(page, "", mw_int(mw_member(pool, "obstacle").type == MSGPACK_OBJECT_NIL));
}

static void write_trouble(const struct page *page, msgpack_object pool)
{
    if (mw_member(pool, "service").via.boolean)
        write_sample(page, "", mw_int(mw_member(pool, "trouble").type != MSGPACK_OBJECT_NIL));
}

static void write_workers(const struct page *page, msgpack_object pool)
{
    static const char *const states[] = {"booting", "idle", "busy", "draining", "dying", NULL};
    msgpack_object_array workers = mw_member(pool, "workers").via.array;

    for (const char *const *state = states; *state != NULL; state++) {
        int64_t count = 0;

        for (size_t i = 0; i < workers.size; i++)
            count += msgpack_object_equal(mw_member(workers.ptr[i], "state"), mw_text(*state));
        write_labelled(page, (struct label){"state", mw_text(*state)}, "", mw_int(count));
    }
}

static uint64_t index_of(msgpack_object worker)
{
    return mw_member(worker, "index").via.u64;
}

/* By index rather than by pid, which would make a new series of each new worker. A worker and its
 * replacement share an index, so they are added up. */
static void write_memory(const struct page *page, msgpack_object pool)
{
    msgpack_object_array workers = mw_member(pool, "workers").via.array;

    for (size_t i = 0; i < workers.size; i++) {
        const uint64_t index = index_of(workers.ptr[i]);
        uint64_t bytes = 0;
        bool is_first = true;

        for (size_t j = 0; is_first && j < workers.size; j++) {
            if (index_of(workers.ptr[j]) != index)
                continue;
            is_first = j >= i;
            bytes += mw_member(mw_member(workers.ptr[j], "memory"), "private").via.u64;
        }
        if (is_first)
            write_labelled(page, (struct label){"worker", mw_int((int64_t)index)}, "",
                           mw_int((int64_t)bytes));
    }
}

static void write_incidents(const struct page *page, msgpack_object status)
{
    write_each(page, "kind", mw_member(status, "incidents"));
}

static void write_unserved(const struct page *page, msgpack_object status)
{
    msgpack_object_array list = mw_member(status, "unserved_jobs").via.array;

    for (size_t i = 0; i < list.size; i++) {
        struct page of_pool = with(page, "pool", mw_member(list.ptr[i], "service"));

        write_labelled(&of_pool, (struct label){"method", mw_member(list.ptr[i], "method")}, "",
                       mw_member(list.ptr[i], "jobs"));
    }
}

static void write_event_count(const struct page *page, msgpack_object status)
{
    write_member(page, mw_member(status, "events"));
}

static void write_replies(const struct page *page, msgpack_object status UNUSED)
{
    for (unsigned code = 0; code < STATUS_LIMIT; code++)
        if (figures_replies(code) > 0 || code == HTTP_STATUS_OK)
            write_labelled(page, (struct label){"status", mw_int(code)}, "",
                           mw_int((int64_t)figures_replies(code)));
}

static void write_connections(const struct page *page, msgpack_object status UNUSED)
{
    write_sample(page, "", mw_int((int64_t)clients_count()));
}

static void write_site_replies(const struct page *page, msgpack_object site)
{
    write_each(page, "status", mw_member(site, "replies"));
}

static const struct family {
    const char *name, *type;
    enum scope scope;
    void (*write)(const struct page *page, msgpack_object subject);
    const char *key, *help;
} families[] = {
    {"mwpool_requests_total", "counter", OF_METHOD, write_requests, NULL,
     "Requests answered, by the answer's code."},
    {"mwpool_request_seconds", "histogram", OF_METHOD, write_histogram, "took",
     "Time from a request's arrival to its answer."},
    {"mwpool_queue_wait_seconds", "histogram", OF_METHOD, write_histogram, "waited",
     "Time from a request's arrival to its first start."},
    {"mwpool_batch_size", "histogram", OF_METHOD, write_histogram, "batches",
     "Calls in each batch that a worker was given."},
    {"mwpool_in_flight", "gauge", OF_METHOD, write_member, "in_flight",
     "Requests that workers hold."},
    {"mwpool_queued", "gauge", OF_POOL, write_member, "queued", "Requests that wait for a worker."},
    {"mwpool_ready", "gauge", OF_POOL, write_readiness, NULL, "1 if the pool would serve a call."},
    {"mwpool_service_trouble", "gauge", OF_POOL, write_trouble, NULL,
     "1 if this service of the server's own cannot do its work; mwpool status says why."},
    {"mwpool_generation", "gauge", OF_POOL, write_member, "generation",
     "The generation that serves."},
    {"mwpool_workers", "gauge", OF_POOL, write_workers, NULL, "Workers, by state."},
    {"mwpool_worker_memory_bytes", "gauge", OF_POOL, write_memory, NULL,
     "Private memory, by the worker's index."},
    {"mwpool_incidents_total", "counter", OF_SERVER, write_incidents, NULL,
     "Incidents since the server started."},
    {"mwpool_unserved_jobs", "gauge", OF_SERVER, write_unserved, NULL,
     "Jobs that wait for a method which no pool serves."},
    {"mwpool_events_fired_total", "counter", OF_SERVER, write_event_count, "fired",
     "Events fired."},
    {"mwpool_events_missed_total", "counter", OF_SERVER, write_event_count, "missed",
     "Events that the router dropped for slow subscribers."},
    {"mwpool_connections", "gauge", OF_SERVER, write_member, "connections",
     "Clients connected to the router."},
    {"mwpool_uptime_seconds", "gauge", OF_SERVER, write_member, "uptime",
     "Time since the server started."},
    {"mwpool_http_connections", "gauge", OF_SERVER, write_connections, NULL,
     "Clients connected to this gateway."},
    {"mwpool_http_responses_total", "counter", OF_SERVER, write_replies, NULL,
     "This gateway's replies, by status."},
    {"mwpool_site_responses_total", "counter", OF_SITE, write_site_replies, NULL,
     "A site's replies on one listener, by status."},
    {"mwpool_site_connections", "gauge", OF_SITE, write_member, "connections",
     "Clients connected to a site's listener."},
    {"mwpool_site_websockets", "gauge", OF_SITE, write_member, "websockets",
     "Open WebSockets among them."},
    {NULL},
};

static struct page begin_family(struct buf *out, const struct family *family)
{
    buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", family->name, family->help, family->name,
               family->type);
    return (struct page){out, family->name, family->key};
}

/* Under the name of the pool that serves it, since its gateway's is only a number. */
static void write_site(const struct page *page, const struct family *family, msgpack_object site)
{
    struct page of_pool = with(page, "pool", mw_member(site, "pool"));
    struct page of_listener = with(&of_pool, "listener", mw_member(site, "listener"));

    if (site.type == MSGPACK_OBJECT_MAP)
        family->write(&of_listener, site);
}

static void write_pool(const struct page *page, const struct family *family, msgpack_object pool)
{
    struct page of_pool = with(page, "pool", mw_member(pool, "name"));
    msgpack_object_array methods = mw_member(pool, "methods").via.array;

    if (family->scope == OF_POOL)
        family->write(&of_pool, pool);
    if (family->scope == OF_SITE)
        write_site(page, family, mw_member(pool, "site"));
    for (size_t i = 0; family->scope == OF_METHOD && i < methods.size; i++) {
        struct page of_method = with(&of_pool, "method", mw_member(methods.ptr[i], "name"));

        family->write(&of_method, methods.ptr[i]);
    }
}

static void write_status(struct buf *out, msgpack_object status)
{
    msgpack_object_array pools = mw_member(status, "pools").via.array;

    for (const struct family *family = families; family->name != NULL; family++) {
        struct page page = begin_family(out, family);

        if (family->scope == OF_SERVER)
            family->write(&page, status);
        for (size_t i = 0; family->scope != OF_SERVER && i < pools.size; i++)
            write_pool(&page, family, pools.ptr[i]);
    }
}

static void write_jobs(struct buf *out, msgpack_object counts)
{
    static const struct family jobs = {"mwpool_jobs", "gauge", .help = "Stored jobs, by state."};
    struct page page = begin_family(out, &jobs);

    write_each(&page, "state", counts);
}

/* Adds the figures in an encoded result to the text of the reply. */
static void add(struct exchange *exchange, void (*write)(struct buf *, msgpack_object),
                struct span result)
{
    msgpack_unpacked figures;

    msgpack_unpacked_init(&figures);
    if (msgpack_unpack_next(&figures, result.data, result.size, NULL) == MSGPACK_UNPACK_SUCCESS)
        write(&exchange->body.bytes, figures.data);
    else
        exchange->body.bytes.failed = true;
    msgpack_unpacked_destroy(&figures);
    client_hold(&exchange->http.client, exchange->body.bytes.size);
}

static void take_job_counts(struct exchange *exchange, const struct message *answer)
{
    if (answer->error.size == 0)
        add(exchange, write_jobs, answer->result);
    exchange_reply(exchange, HTTP_STATUS_OK, MEDIA_TYPE, &exchange->body.bytes);
}

/* Whoever may see the status may see these counts, though `allow` names no job method. */
static void take_status(struct exchange *exchange, const struct message *answer)
{
    if (answer->error.size > 0) {
        exchange_reply_answer(exchange, answer);
        return;
    }
    add(exchange, write_status, answer->result);
    exchange_ask(exchange, "job.counts", STORE_PATIENCE_MS, take_job_counts);
}

void metrics_serve(struct exchange *exchange)
{
    exchange_query(exchange, "pool.status", take_status);
}
