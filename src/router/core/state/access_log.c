/* access_log.c: one line for each answer, when `access_log` is on. Never the parameters. */
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "router/core/state/state.h"
#include "wire/read.h"
#include "wire/web.h"

enum {
    FIXED_FIELDS = 5,
    META_FIELDS_MAX = 16,
    META_KEY_SIZE = 64,
};

struct request_id request_id_text(uint64_t id)
{
    struct request_id text;

    (void)snprintf(text.text, sizeof(text.text), REQUEST_ID_FORMAT, id);
    return text;
}

void access_log_write(const struct call *call, const struct wire_error *error, uint64_t request,
                      int64_t took_ns, unsigned http_status)
{
    const struct request_id id = request_id_text(request);
    const struct phrase took = text_duration(took_ns);
    struct log_field fields[FIXED_FIELDS + META_FIELDS_MAX + 1] = {
        {span_of("request"), span_of(id.text)},
        {span_of("method"), call->method},
        {span_of("code"), span_of(error != NULL ? mw_code_name(error->code) : "ok")},
        {span_of("took"), span_of(took.text)},
        {span_of("from"), span_of(call->connection->origin)},
    };
    char keys[META_FIELDS_MAX][META_KEY_SIZE], status[sizeof("4294967295")];
    struct span meta = call->meta;
    uint32_t pairs = 0;
    size_t count = 0;
    struct span key;

    /* The prefix keeps a caller's keys from passing for ours. */
    (void)read_map(&meta, &pairs);
    while (count < MIN(pairs, (uint32_t)META_FIELDS_MAX) && read_str(&meta, &key) &&
           read_str(&meta, &fields[FIXED_FIELDS + count].value)) {
        const size_t prefix = strlen("meta.");

        memcpy(keys[count], "meta.", prefix + 1);
        text_copy(keys[count] + prefix, META_KEY_SIZE - prefix, key);
        fields[FIXED_FIELDS + count].key = span_of(keys[count]);
        count++;
    }
    if (http_status == 0 && error != NULL && error->code != MW_CANCELLED)
        http_status = web_status_of(error->code, error->started);
    if (call->connection->access->site != NULL && http_status != 0 &&
        snprintf(status, sizeof(status), "%u", http_status) > 0)
        fields[FIXED_FIELDS + count++] = (struct log_field){span_of("status"), span_of(status)};
    log_write(LEVEL_INFO, fields, FIXED_FIELDS + count, "answered");
}
