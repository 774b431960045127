/* test_endpoint.c: reading, writing and resolving endpoints. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <netinet/in.h>
#include <stdio.h>

#include "harness/bytes.h"
#include "wire/endpoint.h"

static struct endpoint parsed(const char *text, const char *directory)
{
    struct endpoint endpoint;
    struct endpoint_text why;

    if (!endpoint_parse(text, directory, &endpoint, &why))
        fail_msg("%s", why.text);
    return endpoint;
}

static void each_form_is_read_and_written(UNUSED void **state)
{
    static const struct {
        const char *text;
        const char *written;
        bool loopback;
    } cases[] = {
        {"unix:a.sock", "unix:/etc/a.sock", true},
        {"unix:///run/a b", "unix:/run/a b", true},
        {"zmq+ipc:///run/a", "zmq+ipc:///run/a", true},
        {"TCP://127.1.2.3:1", "tcp://127.1.2.3:1", true},
        {"tcp://LocalHost:65535", "tcp://LocalHost:65535", true},
        {"tcp://[::ffff:127.0.0.1]:1", "tcp://[::ffff:127.0.0.1]:1", true},
        {"zmq+tcp://[::1]:7", "zmq+tcp://[::1]:7", true},
        {"zmq+tcp://*:7", "zmq+tcp://0.0.0.0:7", false},
        {"http://[::]:80/", "http://[::]:80", false},
        {"tcp://127.0.0.1.invalid:1", "tcp://127.0.0.1.invalid:1", false},
        {"nats://192.0.2.1:4222/a.b", "nats://192.0.2.1:4222/a.b", false},
        {"systemd:app.socket", "systemd:app.socket", false},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct endpoint endpoint = parsed(cases[i].text, "/etc");
        struct endpoint_text written = endpoint_format(&endpoint);

        assert_string_equal(written.text, cases[i].written);
        assert_int_equal(endpoint_is_loopback(&endpoint), cases[i].loopback);
    }
}

static void each_mistake_is_named(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"", "expected unix:PATH"},
        {"/run/a", "unix:PATH"},
        {"ipc://a", "zmq+ipc"},
        {"unix:", "path is missing"},
        {"zmq+ipc://@a", "abstract"},
        {"tcp://", "port is missing"},
        {"tcp://[::1]", "port is missing"},
        {"tcp://:1", "host is missing"},
        {"tcp://::1:7", "brackets"},
        {"tcp://[a]:1", "no IPv6"},
        {"tcp://127.1:1", "four numbers"},
        {"tcp://a b:1", "neither"},
        {"tcp://a:65536", "65535"},
        {"tcp://a:-1", "65535"},
        {"tcp://a:1/b", "follow the port"},
        {"nats://a:1", "prefix"},
        {"nats://a:1/b.*", "letters"},
        {"systemd:", "missing"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct endpoint endpoint;
        struct endpoint_text why;

        assert_false(endpoint_parse(cases[i][0], NULL, &endpoint, &why));
        assert_mentions(why.text, cases[i][1]);
    }
}

static void a_socket_path_is_refused_rather_than_cut(UNUSED void **state)
{
    char text[200];
    struct endpoint endpoint;
    struct endpoint_text why;

    (void)snprintf(text, sizeof(text), "unix:%0*d", ENDPOINT_PATH_MAX, 0);
    assert_true(endpoint_parse(text, NULL, &endpoint, &why));
    assert_false(endpoint_parse(text, "/", &endpoint, &why));
    assert_mentions(why.text, "108 bytes with its folder");
}

static void localhost_resolves_to_both_loopbacks(UNUSED void **state)
{
    struct endpoint endpoint = parsed("zmq+tcp://localhost:258", NULL);
    struct endpoint_text text = endpoint_format_zmq(&endpoint);
    struct endpoint_addresses addresses;
    struct sockaddr_in first;

    assert_string_equal(text.text, "tcp://localhost:258");
    assert_true(endpoint_resolve(&endpoint, &addresses, &text));
    assert_int_equal(addresses.count, 2);
    memcpy(&first, &addresses.items[0].storage, sizeof(first));
    assert_int_equal(ntohs(first.sin_port), 258);
    assert_int_equal(ntohl(first.sin_addr.s_addr), INADDR_LOOPBACK);
    assert_int_equal(addresses.items[1].storage.ss_family, AF_INET6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_is_read_and_written),
        cmocka_unit_test(each_mistake_is_named),
        cmocka_unit_test(a_socket_path_is_refused_rather_than_cut),
        cmocka_unit_test(localhost_resolves_to_both_loopbacks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
