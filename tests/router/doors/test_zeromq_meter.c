/* test_zeromq_meter.c: the estimate of a peer's unread input, against a simulated peer. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/util.h"
#include "router/doors/zeromq_meter.h"

enum {
    SEEDS = 200,
    STEPS = 500,
};

struct peer {
    struct meter meter;
    unsigned seed;
    bool encrypted, long_headers;
    int64_t now_ns;
    size_t size, left; /* of the body being sent, and of its message on the wire */
    size_t sent;       /* of that message */
};

static size_t below(struct peer *peer, size_t sides)
{
    return (size_t)rand_r(&peer->seed) % sides;
}

static size_t wire_size(const struct peer *peer, size_t size)
{
    size += peer->encrypted ? 33 : 0;
    return size + (size > 255 || peer->long_headers ? 9 : 2);
}

/* Each message is an empty frame and a body, and comes out as soon as it is whole. */
static void send_bytes(struct peer *peer, size_t bytes)
{
    while (bytes > 0) {
        if (peer->left == 0) {
            peer->size = below(peer, below(peer, 50) == 0 ? 4 * MIB : 400);
            peer->left = wire_size(peer, 0) + wire_size(peer, peer->size);
        }
        const size_t part = MIN(bytes, peer->left);
        bytes -= part;
        peer->sent += part;
        peer->left -= part;
        if (peer->left == 0) {
            meter_take(&peer->meter, 0, peer->encrypted);
            meter_take(&peer->meter, peer->size, peer->encrypted);
            peer->sent = 0;
        }
    }
}

static void test_a_peer_is_never_blamed_for_more_than_its_unfinished_message(UNUSED void **state)
{
    uint64_t most = 0;

    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        struct peer peer = {.seed = seed, .encrypted = seed & 1, .long_headers = seed & 2};

        for (int step = 0; step < STEPS; step++) {
            const size_t seconds = below(&peer, 20) == 0 ? below(&peer, 100) : 0;
            const size_t heartbeats = below(&peer, 1000 * (seconds + 1));
            const size_t bytes = below(&peer, 3) == 0 ? 0 : below(&peer, 300 * KIB);

            peer.now_ns += (int64_t)seconds * SECOND + 10 * MILLISECOND;
            send_bytes(&peer, bytes);
            meter_catch_up(&peer.meter, (uint64_t)step + 1);
            meter_read(&peer.meter, bytes + heartbeats, peer.now_ns);
            assert_true(peer.meter.unread <= peer.sent);
            most = MAX(most, peer.meter.unread);
        }
    }
    assert_true(most > 3 * MIB);
}

static void test_tiny_messages_that_come_faster_than_they_are_taken_add_up(UNUSED void **state)
{
    struct meter meter = {0};

    for (int64_t sweep = 1; sweep <= 10; sweep++) {
        meter_catch_up(&meter, 0);
        for (size_t i = 0; i < MIB / 2; i++)
            meter_take(&meter, 0, false);
        meter_read(&meter, 2 * MIB, sweep);
    }
    assert_in_range(meter.unread, 9 * MIB, 10 * MIB);
}

static void test_growth_is_laid_to_those_whose_input_grew(UNUSED void **state)
{
    struct meter tiny = {0}, large = {0}, heartbeat = {0}, busy = {0};

    meter_read(&tiny, MIB, 1);
    meter_read(&large, 100 * MIB, 1);
    meter_read(&heartbeat, 9, 1);
    meter_take(&busy, 100 * MIB, false);
    meter_read(&busy, 100 * MIB, 1);
    meter_blame(&tiny, 31 * MIB);
    meter_blame(&large, 31 * MIB);
    meter_blame(&heartbeat, 31 * MIB);
    meter_blame(&busy, 31 * MIB);
    assert_int_equal(meter_likely_overhead(&tiny), 31 * MIB);
    assert_true(large.overhead <= tiny.overhead);
    assert_in_range(heartbeat.overhead, 1, 8 * KIB);
    assert_int_equal(busy.overhead, 0);
}

static void test_overhead_goes_with_its_message(UNUSED void **state)
{
    struct meter meter = {.overhead = 8 * MIB};

    meter_read(&meter, 0, 1);
    assert_int_equal(meter.overhead, 8 * MIB);
    meter_take(&meter, 1, false);
    meter_read(&meter, 3, 2);
    assert_int_equal(meter.overhead, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_peer_is_never_blamed_for_more_than_its_unfinished_message),
        cmocka_unit_test(test_tiny_messages_that_come_faster_than_they_are_taken_add_up),
        cmocka_unit_test(test_growth_is_laid_to_those_whose_input_grew),
        cmocka_unit_test(test_overhead_goes_with_its_message),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
