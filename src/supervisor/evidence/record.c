/* record.c: put an incident into words. Runs in the supervisor. */
#include "supervisor/evidence/record.h"

#include <inttypes.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <time.h>

#include "base/alloc.h"
#include "base/text.h"
#include "build_config.h"
#include "wire/json_stream.h"
#include "wire/pack.h"
#include "wire/web.h"

#define DETAIL_MAX (32 * KIB)

enum {
    SUMMARY_MEMBERS = 16,
    LONG_MEMBERS = 5,
    PROC_MEMBERS = 10,
};

static const char *const kind_names[] = {
    [INCIDENT_WEDGED] = "wedged",           [INCIDENT_CRASHED] = "crashed",
    [INCIDENT_BOOT_FAILED] = "boot_failed", [INCIDENT_CLOSE_HUNG] = "close_hung",
    [INCIDENT_KILLED] = "killed",           [INCIDENT_TIMEOUT] = "timeout",
};

static const char *unless_empty(const char *text)
{
    return text[0] != '\0' ? text : NULL;
}

static struct incident_id make_id(int64_t wall_ns, uint64_t sequence)
{
    struct incident_id id;
    char date[sizeof("20260102-030405")] = "";
    time_t seconds = wall_ns / SECOND;
    struct tm parts;

    if (gmtime_r(&seconds, &parts) != NULL)
        (void)strftime(date, sizeof(date), "%Y%m%d-%H%M%S", &parts);
    (void)snprintf(id.text, sizeof(id.text), "%s-%" PRIu32, date, (uint32_t)sequence);
    return id;
}

void incident_record_init(struct incident_record *record, const struct incident_facts *facts,
                          uint64_t sequence, int64_t wall_ns)
{
    *record = (struct incident_record){make_id(wall_ns, sequence), sequence, wall_ns, *facts};
    text_copy(record->pool, sizeof(record->pool), span_of(facts->pool != NULL ? facts->pool : ""));
    text_copy(record->account, sizeof(record->account), span_of(facts->account));
    if (facts->detail.size > 0) {
        /* The end of a traceback says the most. */
        size_t size = MIN(facts->detail.size, DETAIL_MAX);

        record->detail = xmemdup(facts->detail.data + facts->detail.size - size, size);
    }
}

void incident_record_release(struct incident_record *record)
{
    free(record->detail);
    buf_release(&record->meta);
    free(record->stack);
    free(record->place);
}

/* The store is JSON, which cannot hold every map that a caller may send: one that repeats a key,
 * say. Such a map is kept as text, so that it cannot make the record unreadable. */
static void keep_meta(struct buf *out, struct span meta)
{
    struct json_writer writer = {.rest = meta, .lets_keys_repeat = true};
    struct buf json = {0};
    size_t size = 0;
    const bool is_written = meta.size > 0 && json_writer_next(&writer, &json, SIZE_MAX) == 0;
    void *back = is_written ? mw_json_to_msgpack(json.data, json.size, &size, NULL) : NULL;

    if (back != NULL && message_meta_is_valid((struct span){back, size})) {
        buf_append(out, back, size);
    } else if (is_written) {
        pack_map(out, 1);
        pack_key_text(out, "as_sent", buf_text(&json));
    }
    free(back);
    buf_release(&json);
}

void incident_record_blame(struct incident_record *record, const struct blame *blame,
                           struct span meta)
{
    if (blame->request[0] == '\0' || record->blame.request[0] != '\0')
        return;
    record->blame = *blame;
    if (blame->ran_ns > 0)
        record->facts.duration_ns = blame->ran_ns;
    keep_meta(&record->meta, meta);
}

static void copy_doubted(char *out, const char *text, size_t capacity)
{
    struct buf repaired = {0};

    text_repair(&repaired, (struct span){text, strnlen(text, capacity)});
    text_copy(out, capacity, buf_span(&repaired));
    buf_release(&repaired);
}

void incident_record_accuse(struct incident_record *record, const struct stuck_request *request)
{
    const struct span meta = {request->meta, MIN(request->meta_size, sizeof(request->meta))};
    struct blame blame = {.ran_ns = request->ran_ns};

    copy_doubted(blame.request, request->id, sizeof(blame.request));
    copy_doubted(blame.method, request->method, sizeof(blame.method));
    record->blame = (struct blame){0};
    buf_clear(&record->meta);
    incident_record_blame(record, &blame, message_meta_is_valid(meta) ? meta : (struct span){0});
}

static void pack_key_if(struct buf *out, const char *key, bool known, int64_t value)
{
    pack_text(out, key);
    if (known)
        pack_int(out, value);
    else
        pack_nil(out);
}

static void pack_proc(struct buf *out, const struct diagnosis *diagnosis)
{
    const struct proc_sample *sample = &diagnosis->sample;
    bool sampled = sample->stat.state != '\0';
    bool measured = diagnosis->window_ns > 0;

    pack_text(out, "proc");
    if (!sampled && diagnosis->private_bytes == 0) {
        pack_nil(out);
        return;
    }
    pack_map(out, PROC_MEMBERS);
    pack_key_text(out, "state", sampled ? (char[]){sample->stat.state, '\0'} : NULL);
    pack_key_text(out, "wchan", unless_empty(sample->wchan));
    pack_key_if(out, "syscall", sampled && sample->syscall != PROC_UNKNOWN, sample->syscall);
    pack_key_if(out, "threads", sampled, sample->stat.threads);
    pack_key_if(out, "tracer", sample->tracer != 0, sample->tracer);
    pack_key_if(out, "cpu_percent", measured,
                measured ? diagnosis->ran_ns * 100 / diagnosis->window_ns : 0);
    pack_key_if(out, "sampled_ms", measured, diagnosis->window_ns / MILLISECOND);
    pack_key_if(out, "private_bytes", diagnosis->private_bytes > 0,
                (int64_t)diagnosis->private_bytes);
    pack_key_bool(out, "starved", diagnosis->starved);
    pack_key_bool(out, "uninterruptible", diagnosis->uninterruptible);
}

static void pack_platform(struct buf *out)
{
    struct utsname system = {0};
    char text[sizeof(system)];

    (void)uname(&system);
    (void)snprintf(text, sizeof(text), "%s %s %s", system.sysname, system.release, system.machine);
    pack_key_text(out, "platform", text);
}

void incident_record_pack(const struct incident_record *record, struct buf *out, bool summary)
{
    struct phrase date =
        text_date(record->wall_ns / SECOND, (uint32_t)(record->wall_ns % SECOND), 3);

    pack_map(out, SUMMARY_MEMBERS + (summary ? 0 : LONG_MEMBERS));
    pack_key_text(out, "id", record->id.text);
    pack_key_text(out, "time", date.text);
    pack_key_text(out, "kind", kind_names[record->facts.kind]);
    pack_key_text(out, "diagnosis", diagnosis_name(record->facts.diagnosis.kind));
    pack_key_text(out, "pool", unless_empty(record->pool));
    pack_key_if(out, "generation", record->pool[0] != '\0', record->facts.generation);
    pack_key_text(out, "role", record->facts.role);
    pack_key_uint(out, "pid", (uint64_t)record->facts.pid);
    pack_key_text(out, "account", record->account);
    pack_key_text(out, "method", unless_empty(record->blame.method));
    pack_key_text(out, "label", unless_empty(record->blame.label));
    pack_key_text(out, "request", unless_empty(record->blame.request));
    pack_text(out, "meta");
    if (record->meta.size > 0 && !record->meta.failed)
        buf_append(out, record->meta.data, record->meta.size);
    else
        pack_map(out, 0);
    pack_key_if(out, "limit_ms", record->facts.limit_ns > 0, record->facts.limit_ns / MILLISECOND);
    pack_key_if(out, "duration_ms", record->facts.duration_ns > 0,
                record->facts.duration_ns / MILLISECOND);
    pack_key_text(out, "place", record->place);
    if (summary)
        return;
    pack_proc(out, &record->facts.diagnosis);
    pack_key_text(out, "detail", record->detail);
    pack_key_text(out, "stack",
                  record->stack != NULL ? record->stack : "the stack is still being taken\n");
    pack_key_text(out, "version", PACKAGE_VERSION);
    pack_platform(out);
}

void incident_record_log(const struct incident_record *record)
{
    struct phrase duration = text_duration(record->facts.duration_ns);
    char *meta = record->meta.size == 0
                     ? NULL
                     : mw_json_from_msgpack(record->meta.data, record->meta.size, MW_JSON_COMPACT);
    const char *const pairs[][2] = {
        {"incident", record->id.text},
        {"kind", kind_names[record->facts.kind]},
        {"pool", unless_empty(record->pool)},
        {"method", unless_empty(record->blame.method)},
        {"label", unless_empty(record->blame.label)},
        {"request", unless_empty(record->blame.request)},
        {"duration", record->facts.duration_ns > 0 ? duration.text : NULL},
        {"diagnosis", diagnosis_name(record->facts.diagnosis.kind)},
        {"meta", meta},
    };
    struct log_field fields[COUNT_OF(pairs)];
    size_t count = 0;

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (pairs[i][1] != NULL)
            fields[count++] = (struct log_field){span_of(pairs[i][0]), span_of(pairs[i][1])};
    }

    const struct span name =
        web_request_name(span_of(record->blame.method), buf_span(&record->meta));
    log_write(LEVEL_ERROR, fields, count, "%s %d %s%s%.*s%s%s", record->facts.role,
              (int)record->facts.pid, record->account, name.size > 0 ? ", in " : "", (int)name.size,
              name.size > 0 ? name.data : "", record->place != NULL ? ", at " : "",
              record->place != NULL ? record->place : "");
    free(meta);
}
