/* quarantine.c: remember which calls killed workers, and refuse one that does so again and again.
 * A call is known by a hash of its method and parameters, so no parameter is kept. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "router/core/policy/policy.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/web.h"

enum {
    STRIKES_MAX = 4096,
};

struct strike {
    uint64_t fingerprint;
    struct method *method;
    uint32_t kills;
    bool quarantined;
    char incident[INCIDENT_ID_SIZE];
    struct timer expiry; /* quarantine_for after the last kill */
    UT_hash_handle hh;
};

static uint64_t fingerprint_of(const struct request *request)
{
    /* No two of a site's requests have the same parameters, which hold the client's port. */
    const struct span known_by =
        request->method->spec.site ? member_text(request->meta, WEB_META_KEY) : request->params;
    uint64_t hash = UINT64_C(0xcbf29ce484222325) ^ (uintptr_t)request->method; /* FNV-1a */

    for (size_t i = 0; i < known_by.size; i++)
        hash = (hash ^ (uint8_t)known_by.data[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static struct strike *find(struct core *core, const struct request *request)
{
    struct strike *strike;

    if (request->method->strike_count == 0)
        return NULL;
    uint64_t fingerprint = fingerprint_of(request);
    HASH_FIND(hh, core->strikes, &fingerprint, sizeof(fingerprint), strike);
    return strike;
}

static void forget(struct core *core, struct strike *strike)
{
    timer_stop(&core->timers, &strike->expiry);
    strike->method->strike_count--;
    HASH_DELETE(hh, core->strikes, strike);
    free(strike);
}

static void expire(struct core *core, struct timer *timer)
{
    forget(core, CONTAINER_OF(timer, struct strike, expiry));
}

static struct strike *add(struct core *core, const struct request *request)
{
    struct strike *strike = xcalloc(1, sizeof(*strike));

    if (HASH_COUNT(core->strikes) >= STRIKES_MAX)
        forget(core, core->strikes); /* the oldest */
    strike->fingerprint = fingerprint_of(request);
    strike->method = request->method;
    strike->expiry.fire = expire;
    strike->method->strike_count++;
    HASH_ADD(hh, core->strikes, fingerprint, sizeof(strike->fingerprint), strike);
    return strike;
}

void quarantine_strike(struct core *core, const struct request *request, const char *incident)
{
    const struct pool_spec *pool = &request->pool->spec;

    if (pool->quarantine_after == 0)
        return;
    struct strike *strike = find(core, request);
    if (strike == NULL)
        strike = add(core, request);
    /* Kills that are further apart than they could be when sent back to back do not add up. */
    int64_t next_kill_ns =
        ++strike->kills < pool->quarantine_after ? request->attempt.timeout_ns : 0;
    timer_set(&core->timers, &strike->expiry,
              core->now_ns + pool->quarantine_for_ns + next_kill_ns);
    text_copy(strike->incident, sizeof(strike->incident), span_of(incident));
    if (strike->kills < pool->quarantine_after || strike->quarantined)
        return;
    strike->quarantined = true;
    log_warning(
        "%s with the parameters of request %s has killed %u workers; it is quarantined for %s",
        strike->method->spec.name, request_id_text(request->id).text, strike->kills,
        text_duration(pool->quarantine_for_ns).text);
}

void quarantine_forgive(struct core *core, const struct request *request)
{
    struct strike *strike = find(core, request);

    if (strike != NULL && !strike->quarantined)
        forget(core, strike);
}

bool quarantine_suspects(struct core *core, const struct request *request)
{
    return request->class != CLASS_RESERVE && find(core, request) != NULL;
}

bool quarantine_refuses(struct core *core, struct request *request)
{
    const struct strike *strike = request->class != CLASS_RESERVE ? find(core, request) : NULL;

    if (strike == NULL || !strike->quarantined)
        return false;
    answer_error(request, MW_QUARANTINED,
                 "this method with these parameters has killed %u workers (incident %s), and is "
                 "refused for another %s",
                 strike->kills, strike->incident,
                 text_duration(strike->expiry.due_ns - core->now_ns).text);
    return true;
}

static size_t count_quarantined(const struct core *core)
{
    size_t count = 0;

    for (const struct strike *strike = core->strikes; strike != NULL; strike = strike->hh.next)
        count += strike->quarantined;
    return count;
}

void quarantine_pack(struct core *core, struct buf *out)
{
    pack_array(out, count_quarantined(core));
    for (const struct strike *strike = core->strikes; strike != NULL; strike = strike->hh.next) {
        const struct method *method = strike->method;

        if (!strike->quarantined)
            continue;
        pack_map(out, 5);
        pack_key_text(out, "method", method->spec.name);
        pack_key_text(out, "pool", method->pool != NULL ? method->pool->spec.name : NULL);
        pack_key_uint(out, "kills", strike->kills);
        pack_key_double(out, "remaining", clock_seconds(strike->expiry.due_ns - core->now_ns));
        pack_key_text(out, "incident", strike->incident);
    }
}

size_t quarantine_clear(struct core *core)
{
    size_t count = count_quarantined(core);

    while (core->strikes != NULL)
        forget(core, core->strikes);
    return count;
}
