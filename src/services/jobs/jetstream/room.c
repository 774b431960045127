/* room.c: reckon what the streams hold, from the last inspection and what this server has sent
 * since. Only near a limit does anything wait for the next one. Runs in the bridge. */
#include "services/jobs/jetstream/room.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "services/jobs/jetstream/inspection.h"
#include "services/nats/protocol.h"

#define IDLE_GAP_NS (2 * SECOND)
#define BUSY_GAP_NS (250 * MILLISECOND) /* while jobs are submitted */
#define EXHAUSTED_NS SECOND             /* longer than a refused claim waits to try again */
#define RESERVE_MAX ((int64_t)(64 * MIB))

enum {
    MESSAGE_BYTES = 160, /* JetStream's framing, our header, and a usual subject */
    OUTCOME_BYTES = 512, /* set aside for each job that has yet to end */
    SHARES = 8, /* others are adding jobs too, so we take one share of what we have seen free */
};

/* Running totals of what this server adds to one stream. */
struct tally {
    struct amount begun, ended;
    struct amount expected; /* what had ended when the last inspection began */
    struct amount seen;     /* the same, once that has succeeded */
};

static struct {
    struct tally jobs[STREAM_COUNT], writes[STREAM_COUNT];
    STAILQ_HEAD(, admission) waiting;
    int64_t wanted[STREAM_COUNT]; /* the largest write that waits for each */
    bool is_inspecting, has_inspected;
    int64_t inspected_ns, exhausted_until_ns;
    char *trouble;
} room = {.waiting = STAILQ_HEAD_INITIALIZER(room.waiting)};

static void add(struct amount *total, int64_t bytes)
{
    total->messages++;
    total->bytes += bytes;
}

static struct amount unseen(const struct tally *tally)
{
    return (struct amount){tally->begun.messages - tally->seen.messages,
                           tally->begun.bytes - tally->seen.bytes};
}

static int64_t bytes_needed(const struct admission *job, enum stream_role role)
{
    return MESSAGE_BYTES +
           (int64_t)(role == STREAM_BUCKET ? job->record_size + OUTCOME_BYTES : job->entry_size);
}

static bool fits(int64_t limit, int64_t held, int64_t more, int64_t shares)
{
    return limit == 0 || more <= (limit - MIN(limit / 4, RESERVE_MAX) - held) / shares;
}

/* Why the job cannot be added within one of so many shares of the room, or NULL. To be freed. */
static char *find_obstacle(const struct admission *job, int64_t shares)
{
    const int64_t set_aside = findings.held[STREAM_QUEUE].messages * OUTCOME_BYTES;
    int64_t all_bytes = 0;

    for (enum stream_role role = 0; role < STREAM_COUNT; role++) {
        const struct stream_config *config = &findings.configs[role];
        const struct amount held = findings.held[role];
        struct amount more = unseen(&room.jobs[role]);

        add(&more, bytes_needed(job, role));
        all_bytes += more.bytes * config->replicas;
        if (config->defect != NULL)
            return xasprintf("the stream %s %s", streams_name(role), config->defect);
        if (!fits(config->limit.messages, held.messages, more.messages, shares))
            return xasprintf("the stream %s is near its max_msgs of %" PRId64, streams_name(role),
                             config->limit.messages);
        if (!fits(config->limit.bytes, held.bytes + (role == STREAM_BUCKET ? set_aside : 0),
                  more.bytes, shares))
            return xasprintf("the stream %s is near its max_bytes of %" PRId64, streams_name(role),
                             config->limit.bytes);
    }
    if (!fits(findings.account_limit,
              findings.account_bytes + set_aside * findings.configs[STREAM_BUCKET].replicas,
              all_bytes, shares))
        return xasprintf("the NATS account is near its storage limit of %" PRId64 " bytes",
                         findings.account_limit);
    return room_is_exhausted() ? xstrdup("the NATS server or account has no storage left") : NULL;
}

static bool has_room(const struct admission *job, int64_t shares)
{
    char *obstacle = find_obstacle(job, shares);

    free(obstacle);
    return room.has_inspected && obstacle == NULL;
}

static void decide_first(const char *refusal, const char *trouble)
{
    struct admission *job = STAILQ_FIRST(&room.waiting);

    STAILQ_REMOVE_HEAD(&room.waiting, link);
    for (enum stream_role role = 0; refusal == NULL && trouble == NULL && role < STREAM_COUNT;
         role++)
        add(&room.jobs[role].begun, bytes_needed(job, role));
    job->decided(job, refusal, trouble);
}

/* Only an inspection that has seen all of our jobs can refuse one, or give it the last of the room.
 */
static void decide_waiting(bool is_fresh)
{
    while (!STAILQ_EMPTY(&room.waiting)) {
        const struct admission *job = STAILQ_FIRST(&room.waiting);

        if (is_fresh && unseen(&room.jobs[STREAM_BUCKET]).messages == 0) {
            char *obstacle = find_obstacle(job, 1);

            decide_first(obstacle, NULL);
            free(obstacle);
        } else if (has_room(job, SHARES)) {
            decide_first(NULL, NULL);
        } else {
            return;
        }
    }
}

static void note_trouble(void)
{
    char *obstacle = find_obstacle(&(struct admission){NULL, OUTCOME_BYTES, OUTCOME_BYTES}, 1);

    if (obstacle != NULL && (room.trouble == NULL || strcmp(obstacle, room.trouble) != 0))
        mw_log(NULL, MW_LOG_WARNING, "no new shared jobs for now: %s", obstacle);
    else if (obstacle == NULL && room.trouble != NULL)
        mw_log(NULL, MW_LOG_INFO, "new shared jobs are taken again");
    free(room.trouble);
    room.trouble = obstacle;
}

static void inspect_for_waiting(void);

static void on_inspected(const char *trouble)
{
    room.is_inspecting = false;
    room.inspected_ns = clock_now_ns();
    if (trouble != NULL) {
        while (!STAILQ_EMPTY(&room.waiting))
            decide_first(NULL, trouble);
        return;
    }
    room.has_inspected = true;
    for (enum stream_role role = 0; role < STREAM_COUNT; role++) {
        room.jobs[role].seen = room.jobs[role].expected;
        room.writes[role].seen = room.writes[role].expected;
    }
    if (unseen(&room.jobs[STREAM_BUCKET]).messages == 0 || room.trouble != NULL)
        note_trouble();
    decide_waiting(true);
    inspect_for_waiting();
}

static void inspect(void)
{
    if (room.is_inspecting)
        return;
    room.is_inspecting = true;
    for (enum stream_role role = 0; role < STREAM_COUNT; role++) {
        room.jobs[role].expected = room.jobs[role].ended;
        room.writes[role].expected = room.writes[role].ended;
    }
    inspection_start(room.wanted, on_inspected);
    memset(room.wanted, 0, sizeof(room.wanted));
}

static void inspect_for_waiting(void)
{
    const struct tally *jobs = &room.jobs[STREAM_BUCKET];

    if (!STAILQ_EMPTY(&room.waiting) && jobs->begun.messages == jobs->ended.messages)
        inspect();
}

void room_admit(struct admission *admission)
{
    STAILQ_INSERT_TAIL(&room.waiting, admission, link);
    if (clock_now_ns() - room.inspected_ns >= BUSY_GAP_NS)
        inspect();
    decide_waiting(false);
    inspect_for_waiting();
}

void room_release(const struct admission *admission)
{
    for (enum stream_role role = 0; role < STREAM_COUNT; role++)
        add(&room.jobs[role].ended, bytes_needed(admission, role));
    inspect_for_waiting();
}

/* A record counts in full each time: a cluster gives no credit for the one that it replaces. */
bool room_make(enum stream_role role, size_t size)
{
    const int64_t bytes = MESSAGE_BYTES + (int64_t)size;
    const struct amount held = findings.held[role], more = unseen(&room.writes[role]);
    struct amount total = {held.messages + more.messages, held.bytes + more.bytes};

    add(&total, bytes);
    if (inspection_allows(&findings.configs[role], total))
        return true;
    room.wanted[role] = MAX(room.wanted[role], bytes);
    inspect();
    return false;
}

void room_begin_write(enum stream_role role, size_t size)
{
    add(&room.writes[role].begun, MESSAGE_BYTES + (int64_t)size);
}

bool room_met_stream_limit(const struct response *response)
{
    return response->code == JETSTREAM_STREAM_FULL || response->code == JETSTREAM_TOO_LARGE;
}

bool room_met_any_limit(const struct response *response)
{
    return room_met_stream_limit(response) || response->code == JETSTREAM_ACCOUNT_FULL ||
           response->code == JETSTREAM_SERVER_FULL;
}

void room_end_write(enum stream_role role, size_t size, const struct response *response)
{
    add(&room.writes[role].ended, MESSAGE_BYTES + (int64_t)size);
    if (room_met_stream_limit(response))
        inspect();
    else if (room_met_any_limit(response))
        room.exhausted_until_ns = clock_now_ns() + EXHAUSTED_NS;
}

bool room_is_exhausted(void)
{
    return clock_now_ns() < room.exhausted_until_ns;
}

/* A record must fit twice, since it is stored before the one that it replaces goes. */
size_t room_record_max(void)
{
    const struct stream_config *bucket = &findings.configs[STREAM_BUCKET];
    int64_t size = (int64_t)link_max_payload();

    if (bucket->message_max > 0)
        size = MIN(size, bucket->message_max - HEADER_ALLOWANCE);
    if (findings.account_limit > 0)
        size = MIN(size, findings.account_limit / bucket->replicas / 2);
    return (size_t)MAX(size, 0);
}

const char *room_trouble(void)
{
    return room.trouble;
}

void room_tend(void)
{
    if (streams_are_there() &&
        (!room.has_inspected || clock_now_ns() - room.inspected_ns >= IDLE_GAP_NS))
        inspect();
}
