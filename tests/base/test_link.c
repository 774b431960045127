/* test_link.c: the link, over a real socket pair. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ev.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/link.h"
#include "harness/bytes.h"

struct pair {
    struct link *sender;
    struct link *receiver;
    int sender_fd;
    uint32_t received;
    unsigned ends;
    struct span expected_body;
    bool destroy_on_message;
};

/* Message N has type N, a head that holds N, and descriptors only if N is 0. */
static void on_message(void *owner, struct link_message *message)
{
    struct pair *pair = owner;

    if (message == NULL) {
        pair->ends++;
        return;
    }
    assert_int_equal(message->type, pair->received);
    assert_span_equal(message->head, LINK_HEAD(pair->received));
    assert_span_equal(message->body, pair->expected_body);
    assert_int_equal((uintptr_t)message->body.data % _Alignof(max_align_t), 0);
    assert_int_equal(message->fd_count, pair->received == 0 ? 2 : 0);
    pair->received++;
    if (pair->destroy_on_message)
        link_destroy(&pair->receiver);
}

static void pair_open(struct pair *pair, struct span body)
{
    int fds[2];

    assert_return_code(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds), 0);
    *pair = (struct pair){link_create(fds[0], on_message, pair),
                          link_create(fds[1], on_message, pair), fds[0], .expected_body = body};
}

static void pair_close(struct pair *pair)
{
    link_destroy(&pair->sender);
    link_destroy(&pair->receiver);
}

static bool send_number(struct pair *pair, uint32_t number)
{
    return link_send(pair->sender, &(struct link_message){number,
                                                          LINK_HEAD(number),
                                                          pair->expected_body,
                                                          {STDOUT_FILENO, STDERR_FILENO},
                                                          number == 0 ? 2 : 0});
}

static void bodies_of_any_size_arrive_and_no_descriptor_leaks(UNUSED void **state)
{
    static const size_t sizes[] = {0, 1, 16 * KIB, 16 * KIB + 1, 3 * MIB};
    char *body = memset(xmalloc(3 * MIB), 'b', 3 * MIB);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct pair pair;

        pair_open(&pair, (struct span){body, sizes[i]});
        assert_true(send_number(&pair, 0));
        assert_true(link_wait(pair.receiver, clock_now_ns() + 10 * SECOND));
        assert_int_equal(pair.received, 1);
        pair_close(&pair);
        for (int fd = pair.sender_fd; fd < pair.sender_fd + 6; fd++)
            assert_int_equal(close(fd), -1);
    }
    free(body);
}

static void a_full_queue_refuses_and_what_it_took_arrives_in_order(UNUSED void **state)
{
    static const char body[8 * KIB];
    struct ev_loop *loop = ev_loop_new(EVFLAG_NOENV);
    struct pair pair;
    uint32_t sent = 0;

    pair_open(&pair, (struct span){body, sizeof(body)});
    while (sent < 10000 && send_number(&pair, sent))
        sent++;
    assert_in_range(sent, 1000, 9999);
    assert_false(link_flush(pair.sender, clock_now_ns() + MILLISECOND));
    link_attach(pair.sender, loop);
    link_attach(pair.receiver, loop);
    for (uint32_t turn = 0; turn < sent && pair.received < sent; turn++)
        ev_run(loop, EVRUN_NOWAIT);
    assert_int_equal(pair.received, sent);
    pair_close(&pair);
    ev_loop_destroy(loop);
}

static void last_words_come_before_the_end_which_is_told_once(UNUSED void **state)
{
    struct pair pair;

    pair_open(&pair, BYTES("bye"));
    assert_false(link_wait(pair.receiver, clock_now_ns() + MILLISECOND));
    assert_true(send_number(&pair, 0));
    link_destroy(&pair.sender);
    assert_false(link_send(pair.receiver, &(struct link_message){0}));
    link_receive(pair.receiver);
    link_receive(pair.receiver);
    assert_int_equal(pair.received, 1);
    assert_int_equal(pair.ends, 1);
    pair_close(&pair);
}

static void junk_ends_the_link(UNUSED void **state)
{
    static char junk[40 * KIB];
    static const size_t sizes[] = {3, 64, sizeof(junk)};

    memset(junk, 0xff, sizeof(junk));
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct pair pair;

        pair_open(&pair, BYTES(""));
        assert_int_equal(send(pair.sender_fd, junk, sizes[i], 0), sizes[i]);
        link_receive(pair.receiver);
        assert_int_equal(pair.ends, 1);
        pair_close(&pair);
    }
}

static void a_handler_may_destroy_its_link(UNUSED void **state)
{
    struct pair pair;

    pair_open(&pair, BYTES(""));
    pair.destroy_on_message = true;
    assert_true(send_number(&pair, 0) && send_number(&pair, 1));
    link_receive(pair.receiver);
    assert_int_equal(pair.received, 1);
    assert_int_equal(pair.ends, 0);
    pair_close(&pair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bodies_of_any_size_arrive_and_no_descriptor_leaks),
        cmocka_unit_test(a_full_queue_refuses_and_what_it_took_arrives_in_order),
        cmocka_unit_test(last_words_come_before_the_end_which_is_told_once),
        cmocka_unit_test(junk_ends_the_link),
        cmocka_unit_test(a_handler_may_destroy_its_link),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
