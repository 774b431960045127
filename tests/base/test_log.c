/* test_log.c: the log's lines, its rate limit, and real sinks that nobody reads. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <ev.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/log_limit.h"
#include "base/log_line.h"
#include "base/log_sink.h"
#include "harness/bytes.h"

enum {
    FLOOD = 30000, /* lines; more than the queue holds */
    PATIENCE_SECONDS = 60,
};

static void users_text_stays_inside_its_line_and_its_field(UNUSED void **state)
{
    const struct log_field fields[] = {{BYTES("id"), BYTES("7")},
                                       {BYTES("level"), BYTES("a b=\"\n")}};
    const struct log_line line = {1500 * MILLISECOND, LEVEL_WARNING, "worker", "web", 42,
                                  BYTES("x\n\x1b"),   fields,        2};
    struct buf out = {0};

    log_line_format(&out, &line, false);
    log_line_format(&out, &line, true);
    assert_string_equal(
        buf_text(&out),
        "1970-01-01T00:00:01.500Z warning worker[42] web: x\\n\\x1b id=7 level=\"a b=\\\"\\n\"\n"
        "{\"time\":\"1970-01-01T00:00:01.500Z\",\"level\":\"warning\",\"role\":\"worker\",\"pid\":"
        "42,"
        "\"pool\":\"web\",\"message\":\"x\\n\\u001b\",\"id\":\"7\",\"_level\":\"a b=\\\"\\n\"}\n");
    buf_release(&out);
}

static void the_worst_line_still_fits_a_packet(UNUSED void **state)
{
    static const char zeros[100 * KIB];
    const struct span huge = {zeros, sizeof(zeros)};
    const struct log_field fields[] = {{huge, huge}, {huge, huge}};
    struct buf out = {0};

    log_line_format(&out, &(struct log_line){0, LEVEL_INFO, "router", "", 1, huge, fields, 2},
                    true);
    assert_in_range(out.size, LOG_MESSAGE_MAX, LOG_LINE_MAX);
    assert_memory_equal(out.data + out.size - 3, "\"}\n", 3);
    buf_release(&out);
}

static unsigned admitted(struct log_limit *limit, unsigned count, bool distinct, int64_t now_ns)
{
    unsigned passed = 0;

    for (unsigned i = 0; i < count; i++) {
        struct log_line line = {.site = 1,
                                .level = LEVEL_ERROR,
                                .message = distinct ? (struct span){(const char *)&i, sizeof(i)}
                                                    : BYTES("same")};

        passed += log_limit_admit(limit, &line, now_ns);
    }
    return passed;
}

static void the_same_text_is_soon_suppressed_and_counted(UNUSED void **state)
{
    static struct log_limit limit;
    struct log_tally tally;

    assert_int_equal(admitted(&limit, 1000, false, SECOND), LOG_TEXT_BURST);
    assert_int_equal(admitted(&limit, 100, true, SECOND), 100);
    assert_false(log_limit_take_tally(&limit, SECOND, &tally));
    assert_true(log_limit_take_tally(&limit, 2 * SECOND, &tally));
    assert_int_equal(tally.count, 1000 - LOG_TEXT_BURST);
    assert_string_equal(tally.sample, "same");
    assert_false(log_limit_take_tally(&limit, NEVER, &tally));
    assert_int_equal(admitted(&limit, 1000, false, 2 * SECOND), LOG_TEXTS_A_SECOND);
}

static void distinct_lines_from_one_place_share_a_generous_burst(UNUSED void **state)
{
    static struct log_limit limit;
    struct log_tally tally;

    assert_int_equal(admitted(&limit, 2000, true, SECOND), LOG_SITE_BURST);
    assert_true(log_limit_admit(
        &limit, &(struct log_line){.site = 2, .level = LEVEL_ERROR, .message = BYTES("x")},
        SECOND));
    assert_true(log_limit_take_tally(&limit, NEVER, &tally));
    assert_int_equal(tally.count, 2000 - LOG_SITE_BURST);
}

/* Floods the log, says so on `flooded`, and leaves the rest to its loop. */
static void flood(int sink, int flooded, bool relay)
{
    struct ev_loop *loop = ev_loop_new(EVFLAG_NOENV);

    alarm(PATIENCE_SECONDS);
    if (relay)
        log_open_relay(sink, 1);
    else if (dup2(sink, STDERR_FILENO) >= 0)
        log_open_stderr();
    log_attach(loop);
    for (int i = 0; i < FLOOD; i++)
        log_info("line %d end", i);
    if ((fcntl(sink, F_GETFL) & O_NONBLOCK) != 0 || write(flooded, "", 1) != 1)
        _exit(1);
    ev_ref(loop);
    ev_run(loop, 0);
    _exit(1);
}

/* How many lines this one accounts for. */
static long lines_in(const char *line)
{
    const char *dropped = strstr(line, ": dropped ");

    assert_ptr_equal(strchr(line, 'Z'), strrchr(line, 'Z'));
    assert_int_equal(strcspn(line, "Z"), strlen("1970-01-01T00:00:00.000"));
    if (dropped != NULL)
        return strtol(dropped + strlen(": dropped "), NULL, 10);
    assert_mentions(line, " end");
    return 1;
}

static void assert_never_blocks_and_counts_its_losses(int reader, int sink, bool relay)
{
    const int64_t deadline_ns = clock_now_ns() + PATIENCE_SECONDS * SECOND;
    struct buf text = {0};
    long accounted = 0;
    long lines = 0;
    int flooded[2];

    assert_return_code(pipe(flooded), 0);
    pid_t child = fork();
    assert_return_code(child, 0);
    if (child == 0)
        flood(sink, flooded[1], relay);
    fd_close(&sink);
    fd_close(&flooded[1]);
    assert_int_equal(read(flooded[0], &(char){0}, 1), 1);
    while (accounted < FLOOD) {
        char *end = text.size > 0 ? memchr(text.data, '\n', text.size) : NULL;

        if (end == NULL) {
            assert_true(fd_wait(reader, POLLIN, deadline_ns));
            ssize_t size = read(reader, buf_reserve(&text, LOG_LINE_MAX), LOG_LINE_MAX);
            assert_in_range(size, 1, LOG_LINE_MAX);
            buf_commit(&text, (size_t)size);
            continue;
        }
        *end = '\0';
        accounted += lines_in(text.data);
        lines++;
        buf_consume(&text, (size_t)(end - text.data) + 1);
    }
    assert_return_code(kill(child, SIGKILL), 0);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(accounted, FLOOD);
    assert_in_range(lines, 1000, FLOOD - 1000);
    fd_close(&reader);
    fd_close(&flooded[0]);
    buf_release(&text);
}

static void a_full_pipe_blocks_nobody(UNUSED void **state)
{
    int fds[2];

    assert_return_code(pipe(fds), 0);
    assert_never_blocks_and_counts_its_losses(fds[0], fds[1], false);
}

static void a_full_socket_blocks_nobody(UNUSED void **state)
{
    int fds[2];

    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
    assert_never_blocks_and_counts_its_losses(fds[0], fds[1], false);
}

static void a_full_relay_blocks_nobody(UNUSED void **state)
{
    int fds[2];

    assert_return_code(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds), 0);
    assert_never_blocks_and_counts_its_losses(fds[0], fds[1], true);
}

static void a_terminal_that_takes_nothing_blocks_nobody(UNUSED void **state)
{
    int fds[2];

    assert_return_code(openpty(&fds[0], &fds[1], NULL, NULL, NULL), 0);
    assert_never_blocks_and_counts_its_losses(fds[0], fds[1], false);
}

static void a_pipe_that_cannot_be_reopened_blocks_nobody(UNUSED void **state)
{
    int fds[2];

    assert_return_code(pipe(fds), 0);
    alarm(PATIENCE_SECONDS);
    while (log_sink_write((struct log_sink){SINK_SHARED, fds[1]}, BYTES("a line\n")) > 0)
        continue;
    assert_int_equal(errno, EAGAIN);
    alarm(0);
    fd_close(&fds[0]);
    fd_close(&fds[1]);
}

static void relayed_junk_becomes_one_harmless_line(UNUSED void **state)
{
    char text[32] = "";
    int relay[2];
    int sink[2];

    assert_return_code(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, relay), 0);
    assert_return_code(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sink), 0);
    log_open_relay(sink[1], 0);
    assert_int_equal(send(relay[1], "\x1b[2J", 4, 0), 4);
    log_collect(relay[0]);
    assert_true(recv(sink[0], text, sizeof(text) - 1, MSG_DONTWAIT) > 0);
    assert_string_equal(text, "\\x1b[2J\n");
}

static void routine_lines_are_limited_and_other_info_lines_are_not(UNUSED void **state)
{
    unsigned plain = 0;
    unsigned routine = 0;
    int sink[2];

    assert_return_code(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sink), 0);
    log_open_relay(sink[1], 0);
    for (int i = 0; i < 10 * LOG_TEXT_BURST; i++) {
        static char text[LOG_LINE_MAX];

        log_info("plain");
        log_routine("routine");
        for (ssize_t size; (size = recv(sink[0], text, sizeof(text), MSG_DONTWAIT)) > 0;) {
            plain += memmem(text, (size_t)size, "]: plain", strlen("]: plain")) != NULL;
            routine += memmem(text, (size_t)size, "]: routine", strlen("]: routine")) != NULL;
        }
    }
    assert_int_equal(plain, 10 * LOG_TEXT_BURST);
    assert_in_range(routine, LOG_TEXT_BURST, 2 * LOG_TEXT_BURST);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(users_text_stays_inside_its_line_and_its_field),
        cmocka_unit_test(the_worst_line_still_fits_a_packet),
        cmocka_unit_test(the_same_text_is_soon_suppressed_and_counted),
        cmocka_unit_test(distinct_lines_from_one_place_share_a_generous_burst),
        cmocka_unit_test(a_full_pipe_blocks_nobody),
        cmocka_unit_test(a_full_socket_blocks_nobody),
        cmocka_unit_test(a_full_relay_blocks_nobody),
        cmocka_unit_test(a_terminal_that_takes_nothing_blocks_nobody),
        cmocka_unit_test(a_pipe_that_cannot_be_reopened_blocks_nobody),
        cmocka_unit_test(relayed_junk_becomes_one_harmless_line),
        cmocka_unit_test(routine_lines_are_limited_and_other_info_lines_are_not),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
