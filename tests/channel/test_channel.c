/* test_channel.c: the channel under seeded interleaving, a real race, and corruption. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/fd.h"
#include "channel/layout.h"

enum {
    RACES = 200000,
    LARGE = 3 * RECORD_INLINE_MAX,
};

struct pair {
    struct channel *router;
    struct channel *worker;
};

static struct record_scratch scratch;
static char pattern[LARGE + 256];

static struct pair open_pair(void)
{
    int memory = channel_make_memory();
    int bell[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, bell), 0);
    struct pair pair = {channel_open(memory, bell[0], SIDE_ROUTER),
                        channel_open(memory, bell[1], SIDE_WORKER)};
    assert_true(pair.router != NULL && pair.worker != NULL);
    assert_int_not_equal(ftruncate(memory, 0), 0);
    fd_close(&memory);
    for (size_t i = 0; i < sizeof(pattern); i++)
        pattern[i] = (char)(i * 7 + i / 251);
    return pair;
}

static void close_pair(struct pair *pair)
{
    channel_close(&pair->router);
    channel_close(&pair->worker);
}

/* A record's size and bytes follow from its id, so the reader can check them. */
static struct span body_of(uint64_t id)
{
    size_t scale = id % 97 == 0 ? LARGE : id % 5 == 0 ? RECORD_INLINE_MAX : 200;

    return (struct span){pattern + id % 256, id * 2654435761U % (scale + 1)};
}

static enum channel_result put_numbered(struct channel *channel, enum ring_id ring, uint64_t id)
{
    const struct span body = body_of(id);
    const struct span parts[] = {{body.data, body.size / 3},
                                 {body.data + body.size / 3, body.size - body.size / 3}};

    return channel_put(channel, ring, 1, id, parts, COUNT_OF(parts));
}

static bool get_numbered(struct channel *channel, enum ring_id ring, uint64_t id)
{
    struct record record;
    enum channel_result result = channel_get(channel, ring, &record, &scratch);

    if (result == CHANNEL_AGAIN)
        return false;
    assert_int_equal(result, CHANNEL_OK);
    assert_int_equal(record.id, id);
    assert_int_equal(record.body.size, body_of(id).size);
    assert_true(memcmp(record.body.data, body_of(id).data, record.body.size) == 0);
    record_release(&record);
    return true;
}

static bool rings(const struct channel *channel, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = channel_bell_fd(channel), .events = POLLIN}, 1,
                timeout_ms) == 1;
}

static void records_arrive_whole_and_in_order(UNUSED void **state)
{
    struct pair pair = open_pair();
    uint64_t put[RING_COUNT] = {0};
    uint64_t got[RING_COUNT] = {0};
    unsigned seed = 1;
    int refusals = 0;

    for (int step = 0; step < 4000; step++) {
        enum ring_id ring = (enum ring_id)(rand_r(&seed) % RING_COUNT);
        struct channel *writer = ring == RING_OUT ? pair.worker : pair.router;
        struct channel *reader = ring == RING_OUT ? pair.router : pair.worker;

        for (int n = rand_r(&seed) % 40; n > 0; n--) {
            enum channel_result result = put_numbered(writer, ring, put[ring]);

            assert_true(result == CHANNEL_OK || result == CHANNEL_AGAIN);
            put[ring] += result == CHANNEL_OK;
            refusals += result == CHANNEL_AGAIN;
        }
        if (rand_r(&seed) % 4 == 0)
            assert_int_equal(channel_hear(reader), CHANNEL_OK);
        for (int n = rand_r(&seed) % 40; n > 0 && get_numbered(reader, ring, got[ring]); n--)
            got[ring]++;
        assert_int_equal(channel_has_input(reader, ring), got[ring] < put[ring]);
    }
    assert_true(refusals > 0 && got[RING_OUT] > 10000);
    close_pair(&pair);
}

/* With the annex full, attachments take over; read, it starts over, and can be given back. */
static void large_records_overflow_from_the_annex_into_attachments(UNUSED void **state)
{
    struct pair pair = open_pair();
    const struct span body = {pattern, LARGE};
    const int fit = ANNEX_BYTES / LARGE;
    struct record record;

    for (int scan = 0; scan < 2; scan++) {
        for (int i = 0; i < fit + 3; i++)
            assert_int_equal(channel_put(pair.router, RING_CONTROL, 1, 1, &body, 1), CHANNEL_OK);
        channel_trim(pair.router);
        for (int i = 0; i < fit + 3; i++) {
            assert_int_equal(channel_get(pair.worker, RING_CONTROL, &record, &scratch), CHANNEL_OK);
            assert_int_equal(record.storage.mapped, i >= fit);
            assert_true(span_equal(record.body, body));
            record_release(&record);
        }
    }
    assert_true(channel_can_trim(pair.router));
    channel_trim(pair.router);
    assert_false(channel_can_trim(pair.router));
    assert_int_equal(pair.worker->rings[RING_CONTROL].annex[1], 0);
    close_pair(&pair);
}

static void only_a_sleeper_is_rung_and_only_once(UNUSED void **state)
{
    struct pair pair = open_pair();

    assert_int_equal(put_numbered(pair.router, RING_REQUESTS, 1), CHANNEL_OK);
    channel_wake(pair.router);
    assert_false(rings(pair.worker, 0));
    assert_false(channel_sleep(pair.worker, 1U << RING_REQUESTS));
    assert_true(channel_sleep(pair.worker, 1U << RING_CONTROL));
    for (uint64_t id = 1; id <= 3; id++) {
        assert_int_equal(put_numbered(pair.router, RING_CONTROL, id), CHANNEL_OK);
        channel_wake(pair.router);
    }
    assert_true(rings(pair.worker, 0));
    assert_int_equal(channel_hear(pair.worker), CHANNEL_OK);
    assert_false(rings(pair.worker, 0));
    close_pair(&pair);
}

/* A lost wake-up shows as a poll that times out. */
static bool wait_for_bell(struct channel *channel, unsigned input)
{
    channel_wake(channel);
    return !channel_sleep(channel, input) ||
           (rings(channel, 10000) && channel_hear(channel) == CHANNEL_OK);
}

static void *write_all(void *channel)
{
    for (uint64_t id = 0; id < RACES / 10;) {
        if (put_numbered(channel, RING_OUT, id) == CHANNEL_OK)
            id++;
        else if (!wait_for_bell(channel, 0))
            return NULL;
        channel_wake(channel);
    }
    return channel;
}

static void no_wake_up_is_lost_between_threads(UNUSED void **state)
{
    struct pair pair = open_pair();
    pthread_t writer;
    void *outcome;

    assert_int_equal(pthread_create(&writer, NULL, write_all, pair.worker), 0);
    for (uint64_t id = 0; id < RACES / 10;) {
        if (get_numbered(pair.router, RING_OUT, id))
            id++;
        else
            assert_true(wait_for_bell(pair.router, 1U << RING_OUT));
    }
    assert_int_equal(pthread_join(writer, &outcome), 0);
    assert_non_null(outcome);
    close_pair(&pair);
}

static _Atomic uint64_t open_attempt;
static bool was_started[RACES + 1];

static void *start_all(void *channel)
{
    for (uint64_t attempt; (attempt = open_attempt) <= RACES;)
        if (attempt != 0 && offer_start(channel, 5, attempt, 0))
            was_started[attempt] = true;
    return NULL;
}

static void an_offer_is_started_or_revoked_never_both(UNUSED void **state)
{
    static bool was_revoked[RACES + 1];
    struct pair pair = open_pair();
    pthread_t starter;

    assert_int_equal(pthread_create(&starter, NULL, start_all, pair.worker), 0);
    for (uint64_t attempt = 1; attempt <= RACES; attempt++) {
        open_attempt = attempt;
        offer_open(pair.router, 5, attempt);
        was_revoked[attempt] = offer_revoke(pair.router, 5, attempt);
    }
    open_attempt = RACES + 1;
    assert_int_equal(pthread_join(starter, NULL), 0);
    for (size_t attempt = 1; attempt <= RACES; attempt++)
        assert_true(was_started[attempt] != was_revoked[attempt]);
    close_pair(&pair);
}

static void scribble(struct shared *shared, unsigned *seed)
{
    for (int n = rand_r(seed) % 4; n >= 0; n--) {
        bool on_cursors = rand_r(seed) % 3 == 0;
        char *area = on_cursors ? (char *)&shared->cursors[RING_OUT] : shared->out_bytes;

        area[rand_r(seed) % (on_cursors ? 3 : 16)] = (char)rand_r(seed);
    }
}

static void corruption_is_reported_and_never_read_past(UNUSED void **state)
{
    int reported = 0;

    for (unsigned scan = 1; scan <= 1000; scan++) {
        struct pair pair = open_pair();
        enum channel_result result;
        struct record record;
        unsigned seed = scan;
        size_t read = 0;

        for (uint64_t id = scan; id < scan + 4; id++)
            assert_int_equal(put_numbered(pair.worker, RING_OUT, id), CHANNEL_OK);
        scribble(pair.worker->shared, &seed);
        while ((result = channel_get(pair.router, RING_OUT, &record, &scratch)) == CHANNEL_OK) {
            assert_true(record.body.size <=
                        (record.storage.bytes.data != NULL ? ANNEX_BYTES : RECORD_INLINE_MAX));
            assert_true(++read <= OUT_RING_BYTES / 16);
            record_release(&record);
        }
        reported += result == CHANNEL_CORRUPT;
        close_pair(&pair);
    }
    assert_true(reported > 100);
}

static void a_attachment_that_could_still_change_is_refused(UNUSED void **state)
{
    struct pair pair = open_pair();
    const uint64_t serial = 1;
    const struct span packet = {(const char *)&serial, sizeof(serial)};
    int fd = memfd_create("unsealed", MFD_CLOEXEC);

    assert_int_equal(ftruncate(fd, LARGE), 0);
    assert_true(fd_send(channel_bell_fd(pair.worker), &packet, 1, &fd, 1));
    assert_int_equal(channel_hear(pair.router), CHANNEL_CORRUPT);
    fd_close(&fd);
    close_pair(&pair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_arrive_whole_and_in_order),
        cmocka_unit_test(large_records_overflow_from_the_annex_into_attachments),
        cmocka_unit_test(only_a_sleeper_is_rung_and_only_once),
        cmocka_unit_test(no_wake_up_is_lost_between_threads),
        cmocka_unit_test(an_offer_is_started_or_revoked_never_both),
        cmocka_unit_test(corruption_is_reported_and_never_read_past),
        cmocka_unit_test(a_attachment_that_could_still_change_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
