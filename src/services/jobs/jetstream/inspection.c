/* inspection.c: ask for the INFO of each stream in turn, and then for the account's. Runs in the
 * bridge. */
#include "services/jobs/jetstream/inspection.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "services/jobs/engine/values.h"

#define UPDATE_RETRY_NS (10 * SECOND)

struct findings findings;

static struct {
    void (*done)(const char *trouble);
    int64_t wanted[STREAM_COUNT];
    enum stream_role role; /* of the stream in hand */
    struct findings found;

    struct buf changes; /* to that stream */
    bool loses_jobs;    /* without them */
    int64_t retry_ns[STREAM_COUNT];
} inspection;

static void inspect_next(void);

bool inspection_allows(const struct stream_config *config, struct amount total)
{
    const struct amount limit = config->enforced;

    return (limit.messages == 0 || total.messages <= limit.messages) &&
           (limit.bytes == 0 || total.bytes <= limit.bytes - limit.bytes / 16);
}

static void conclude(void)
{
    for (enum stream_role role = 0; role < STREAM_COUNT; role++) {
        const char *weakness = inspection.found.configs[role].weakness;

        if (weakness != NULL && weakness != findings.configs[role].weakness)
            mw_log(NULL, MW_LOG_WARNING, "the stream %s %s", streams_name(role), weakness);
    }
    findings = inspection.found;
    inspection.done(NULL);
}

/* An account has one limit, or a tier for each number of replicas. A tier's limit is for all of
 * them together in NATS 2.9, and for each one in later versions, which also report reservations. */
static void take_account(struct findings *found, msgpack_object account)
{
    const struct stream_config *bucket = &found->configs[STREAM_BUCKET];
    char name[32];

    (void)snprintf(name, sizeof(name), "R%" PRId64, bucket->replicas);

    const msgpack_object tier = mw_member(mw_member(account, "tiers"), name);
    const bool is_for_each = mw_member(tier, "reserved_storage").type != MSGPACK_OBJECT_NIL;
    const msgpack_object usage = tier.type == MSGPACK_OBJECT_MAP ? tier : account;
    const int64_t limit = count_of(
        mw_member(mw_member(usage, "limits"), bucket->is_in_memory ? "max_memory" : "max_storage"));

    found->account_bytes = count_of(mw_member(usage, bucket->is_in_memory ? "memory" : "storage"));
    if (__builtin_mul_overflow(limit, is_for_each ? bucket->replicas : 1, &found->account_limit))
        found->account_limit = 0;
}

/* Streams go on working while the cluster as a whole has no leader, so a failure is no trouble. */
static void on_account(void *context UNUSED, const struct response *response)
{
    struct findings *found = &inspection.found;
    int64_t ours = 0;

    if (response->trouble == NULL)
        take_account(found, response->body);
    /* Nodes are slow to tell each other what they hold. */
    for (enum stream_role role = 0; role < STREAM_COUNT; role++)
        ours += found->held[role].bytes * found->configs[role].replicas;
    found->account_bytes = MAX(found->account_bytes, ours);
    conclude();
}

static void go_on(void)
{
    if (inspection.loses_jobs)
        inspection.found.configs[inspection.role].defect =
            "has settings that would lose jobs, and cannot be changed; see the log";
    inspection.role++;
    inspect_next();
}

static void on_updated(void *context UNUSED, const struct response *response)
{
    const enum stream_role role = inspection.role;

    if (response->trouble == NULL) {
        mw_log(NULL, MW_LOG_WARNING, "changed the stream %s: %s", streams_name(role),
               buf_text(&inspection.changes));
        inspection.found.configs[role] =
            stream_config_read(role, mw_member(response->body, "config"));
        inspection.loses_jobs = false;
    } else {
        mw_log(NULL, MW_LOG_WARNING, "cannot change the stream %s (%s): %s", streams_name(role),
               buf_text(&inspection.changes), response->trouble);
        inspection.retry_ns[role] = clock_now_ns() + UPDATE_RETRY_NS;
    }
    go_on();
}

static bool lacks_room(enum stream_role role)
{
    const struct amount held = inspection.found.held[role];
    const int64_t wanted = inspection.wanted[role];

    return wanted > 0 &&
           !inspection_allows(&inspection.found.configs[role],
                              (struct amount){held.messages + 1, held.bytes + wanted});
}

static void settle(enum stream_role role, msgpack_object config)
{
    msgpack_zone *zone = xcheck(msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE));

    buf_clear(&inspection.changes);
    config = stream_config_mend(role, config, zone, &inspection.changes);
    inspection.loses_jobs = inspection.changes.size > 0;
    if (lacks_room(role))
        config = stream_config_lift(role, config, zone, &inspection.changes);
    if (inspection.changes.size > 0 && clock_now_ns() >= inspection.retry_ns[role])
        jetstream_ask("STREAM.UPDATE", streams_name(role), config, on_updated, NULL);
    else
        go_on();
    msgpack_zone_free(zone);
}

static void on_stream(void *context UNUSED, const struct response *response)
{
    const enum stream_role role = inspection.role;
    const msgpack_object config = mw_member(response->body, "config");
    const msgpack_object state = mw_member(response->body, "state");

    streams_observe(response);
    if (response->trouble != NULL || config.type != MSGPACK_OBJECT_MAP) {
        inspection.done(response->trouble ? response->trouble : "JetStream describes no stream");
        return;
    }
    inspection.found.configs[role] = stream_config_read(role, config);
    inspection.found.held[role] = (struct amount){count_of(mw_member(state, "messages")),
                                                  count_of(mw_member(state, "bytes"))};
    settle(role, config);
}

static void inspect_next(void)
{
    if (inspection.role < STREAM_COUNT)
        jetstream_ask("STREAM.INFO", streams_name(inspection.role), mw_map(NULL, 0), on_stream,
                      NULL);
    else
        jetstream_send(&(struct publication){.subject = "$JS.API.INFO", .data = ""}, on_account,
                       NULL);
}

void inspection_start(const int64_t wanted[STREAM_COUNT], void (*done)(const char *trouble))
{
    memcpy(inspection.wanted, wanted, sizeof(inspection.wanted));
    inspection.done = done;
    inspection.role = 0;
    inspect_next();
}
