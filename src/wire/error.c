/* error.c: the error codes' names, and the error map that an answer carries. */
#include "wire/message.h"
#include "wire/pack.h"

static const char *const code_names[] = {
    [MW_OK] = "ok",
    [MW_BAD_REQUEST] = "bad_request",
    [MW_TOO_LARGE] = "too_large",
    [MW_NOT_FOUND] = "not_found",
    [MW_DENIED] = "denied",
    [MW_OVERLOADED] = "overloaded",
    [MW_UNAVAILABLE] = "unavailable",
    [MW_QUARANTINED] = "quarantined",
    [MW_DEADLOCK] = "deadlock",
    [MW_TIMEOUT] = "timeout",
    [MW_CANCELLED] = "cancelled",
    [MW_WEDGED] = "wedged",
    [MW_CRASHED] = "crashed",
    [MW_WORKER_LOST] = "worker_lost",
    [MW_HANDLER] = "handler",
    [MW_DISCONNECTED] = "disconnected",
};

const char *mw_code_name(enum mw_code code)
{
    return (size_t)code < COUNT_OF(code_names) ? code_names[code] : "unknown";
}

bool error_code_named(struct span name, enum mw_code *code)
{
    for (size_t i = 0; i < COUNT_OF(code_names); i++) {
        if (span_is(name, code_names[i])) {
            *code = (enum mw_code)i;
            return true;
        }
    }
    return false;
}

void error_pack(struct buf *out, const struct wire_error *error)
{
    const struct {
        const char *key;
        struct span text;
    } texts[] = {
        {"request", span_of(error->request != NULL ? error->request : "")},
        {"incident", span_of(error->incident != NULL ? error->incident : "")},
        {"type", error->type},
        {"traceback", error->traceback},
    };
    size_t count = 3 + (size_t)(error->attempts > 0) + (size_t)(error->status > 0) +
                   (size_t)(error->data.size > 0) + (size_t)error->closing;

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        count += texts[i].text.size > 0;
    pack_map(out, count);
    pack_key_text(out, "code", mw_code_name(error->code));
    pack_text(out, "message");
    pack_repaired(out, error->message);
    pack_key_bool(out, "started", error->started);
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (texts[i].text.size > 0) {
            pack_text(out, texts[i].key);
            pack_repaired(out, texts[i].text);
        }
    }
    if (error->closing)
        pack_key_bool(out, "closing", true);
    if (error->attempts > 0)
        pack_key_uint(out, "attempts", error->attempts);
    if (error->status > 0)
        pack_key_uint(out, "status", error->status);
    if (error->data.size > 0) {
        pack_text(out, "data");
        buf_append(out, error->data.data, error->data.size);
    }
}

void error_pack_text(struct buf *out, const struct wire_error *error)
{
    struct buf text = {0};

    buf_printf(&text, "%s: ", mw_code_name(error->code));
    buf_append(&text, error->message.data, error->message.size);
    if (text.failed)
        out->failed = true;
    pack_repaired(out, buf_span(&text));
    buf_release(&text);
}
