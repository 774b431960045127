/* methods.c: the table of methods. Filled while loading, and constant from then on. */
#include "worker/methods.h"

#include <uthash.h>

#include "base/alloc.h"
#include "base/versioned.h"
#include "wire/message.h"
#include "wire/pack.h"
#include "worker/modules.h"
#include "worker/runtime.h"

struct entry {
    struct mw_method method;
    UT_hash_handle hh;
};

static struct entry *entries;

const struct mw_method *methods_find(struct span name)
{
    static struct entry *last; /* requests come in runs */

    if (last == NULL || last->hh.keylen != name.size ||
        memcmp(last->method.name, name.data, name.size) != 0)
        HASH_FIND(hh, entries, name.data, name.size, last);
    return last != NULL ? &last->method : NULL;
}

static bool is_acceptable(const struct mw_method *method, const char *problem)
{
    if (problem != NULL)
        mw_boot_error("cannot read a method: %s", problem);
    else if (!name_is_valid(method->name, METHOD_NAME_MAX))
        mw_boot_error("a method's name must be 1 to %d bytes of UTF-8", METHOD_NAME_MAX);
    else if (method->handler == NULL)
        mw_boot_error("method \"%s\" has no handler", method->name);
    else if (methods_find(span_of(method->name)) != NULL)
        mw_boot_error("method \"%s\" is declared twice", method->name);
    else if (method->timeout_ms < 0 || method->stall_timeout_ms < 0 ||
             method->kill_on_cancel_ms < 0)
        mw_boot_error("method \"%s\" has a negative time limit", method->name);
    else if (method->batch > BATCH_MAX)
        mw_boot_error("method \"%s\" has a batch of more than %d", method->name, BATCH_MAX);
    else if (method->batch_wait_us < 0 || method->batch_wait_us > BATCH_WAIT_MAX_US)
        mw_boot_error("method \"%s\" needs a batch_wait from 0 to 60 s", method->name);
    else
        return true;
    return false;
}

bool mw_add_method(const struct mw_method *method, size_t size)
{
    struct mw_method declared;
    const char *problem = versioned_copy(&declared, sizeof(declared), method, size);

    if (!modules_admit(__func__) || !is_acceptable(&declared, problem))
        return false;

    struct entry *entry = xcalloc(1, sizeof(*entry));
    entry->method = declared;
    entry->method.name = xstrdup(declared.name);
    entry->method.doc = xstrdup(declared.doc != NULL ? declared.doc : "");
    if (declared.schema_.size > 0)
        entry->method.schema_.ptr = xmemdup(declared.schema_.ptr, declared.schema_.size);
    HASH_ADD_KEYPTR(hh, entries, entry->method.name, strlen(entry->method.name), entry);
    return true;
}

void methods_pack(struct buf *out)
{
    pack_array(out, HASH_COUNT(entries));
    for (const struct entry *entry = entries; entry != NULL; entry = entry->hh.next) {
        const struct mw_method *method = &entry->method;

        pack_map(out, 14);
        pack_key_text(out, "name", method->name);
        pack_key_text(out, "doc", method->doc);
        pack_key_bool(out, "deferred", method->deferred);
        pack_key_bool(out, "idempotent", method->idempotent);
        pack_key_uint(out, "timeout_ns", (uint64_t)user_ms_to_ns(method->timeout_ms));
        pack_key_uint(out, "stall_timeout_ns", (uint64_t)user_ms_to_ns(method->stall_timeout_ms));
        pack_key_uint(out, "kill_on_cancel_ns", (uint64_t)user_ms_to_ns(method->kill_on_cancel_ms));
        pack_key_uint(out, "max_in_flight", method->max_in_flight);
        pack_key_uint(out, "batch", method->batch);
        pack_key_uint(out, "batch_wait_ns", (uint64_t)(method->batch_wait_us * MICROSECOND));
        pack_key_bool(out, "streams", method->streams);
        pack_key_bool(out, "site", method->site_);
        pack_key_uint(out, "concurrency", method->concurrency_);
        pack_text(out, "schema");
        pack_bin(out, (struct span){method->schema_.ptr, method->schema_.size});
    }
}
