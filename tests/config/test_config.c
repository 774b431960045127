/* test_config.c: what a file and flags load as, and what is said about bad ones. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include "base/clock.h"
#include "config/config.h"
#include "config/cpus.h"
#include "wire/pack.h"

#define POOL "pools:\n  default:\n    "
#define CURVE "listen: {endpoint: 'zmq+tcp://127.0.0.1:1', auth: curve, key: s, clients: c}"
#define KEY_A "rq:rM>}U?@Lns47E1%kR.o@n%FcmmsL/@{H8]yf7"
#define KEY_B "JTKVSB%%)wK0E.X)V>+}o?pNmC{O&4W4b!Ni{Lh6"
#define FLAGS(...) ((const struct config_flag[]){__VA_ARGS__, {0}})

static char folder[32];
static struct config *config;
static struct buf why;

static int enter_folder(void **state UNUSED)
{
    snprintf(folder, sizeof(folder), "/tmp/mwconfigXXXXXX");
    return mkdtemp(folder) == NULL || chdir(folder) != 0 || mkdir("etc", 0700) != 0 ||
           unsetenv("VIRTUAL_ENV") != 0;
}

static int remove_one(const char *path, const struct stat *file UNUSED, int kind UNUSED,
                      struct FTW *walk UNUSED)
{
    return remove(path);
}

static int leave_folder(void **state UNUSED)
{
    config_destroy(&config);
    buf_release(&why);
    return chdir("/") != 0 || nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS) != 0;
}

static void write_bytes(const char *path, struct span bytes)
{
    FILE *file = fopen(path, "w");

    assert_non_null(file);
    assert_int_equal(fwrite(bytes.data, 1, bytes.size, file), bytes.size);
    assert_int_equal(fclose(file), 0);
}

static void write_file(const char *path, const char *text)
{
    write_bytes(path, span_of(text));
}

static void try_load(struct span text, const struct config_flag *flags)
{
    struct config_source source = {"etc/a.yaml", folder, flags};

    while (flags != NULL && flags[source.flag_count].name != NULL)
        source.flag_count++;
    write_bytes(source.file, text);
    config_destroy(&config);
    buf_clear(&why);
    config = config_load(&source, &why);
}

static const struct config_pool *load(const char *text, const struct config_flag *flags)
{
    try_load(span_of(text), flags);
    assert_string_equal(buf_text(&why), "");
    return &config->pools[0];
}

static void assert_refused(const char *text, const struct config_flag *flags, const char *words)
{
    try_load(span_of(text), flags);
    if (config != NULL || strstr(buf_text(&why), words) == NULL)
        fail_msg("%.200s\nexpected: %s\ngot: %s", text, words, buf_text(&why));
}

static void assert_inside(const char *path, const char *rest)
{
    char expected[128];

    snprintf(expected, sizeof(expected), "%s%s", folder, rest);
    assert_string_equal(path, expected);
}

static void test_a_file_of_comments_gives_the_defaults(void **state UNUSED)
{
    const struct config_pool *pool = load("# nothing\n", NULL);

    assert_int_equal(config->pool_count, 1);
    assert_int_equal(config->listener_count, 0);
    assert_int_equal(config->max_message, 64 * MIB);
    assert_int_equal(config->router_timeout_ns, 5 * SECOND);
    assert_int_equal(config->log_style.level, LEVEL_INFO);
    assert_string_equal(pool->name, "default");
    assert_string_equal(pool->modules.items[0], "test");
    assert_string_equal(pool->serve.items[0], "*");
    assert_int_equal(pool->workers.min, MAX(cpus_usable(), 2));
    assert_int_equal(pool->timeout_ns, 30 * SECOND);
    assert_true(pool->preload);
    assert_true(pool->strict_fork);
    assert_false(pool->private_tmp);
    assert_true(span_is(pool->config, "\xc0"));
    assert_inside(pool->directory, "/etc");
}

static void test_paths_are_relative_to_where_they_were_written(void **state UNUSED)
{
    const char *text = "state_dir: s\nlisten: unix:a.sock\n" POOL "python: app.py:main\n"
                       "    modules: [fault, ./calc.so]\n    exec: {up: tr a-z A-Z}\n";
    const struct config_pool *pool = load(text, NULL);

    assert_inside(config->state_dir, "/etc/s");
    assert_inside(config->listeners[0].endpoint.path, "/etc/a.sock");
    assert_inside(pool->python, "/etc/app.py:main");
    assert_inside(pool->modules.items[1], "/etc/calc.so");
    assert_string_equal(pool->modules.items[2], "exec");
    assert_string_equal(pool->exec.items[0], "up=tr a-z A-Z");
    assert_string_equal(pool->interpreter, "python3");

    pool = load(text, FLAGS({"state-dir", "s"}, {"python", "pkg.tasks"}, {"module", "b.so"}));
    assert_inside(config->state_dir, "/s");
    assert_inside(pool->modules.items[0], "/b.so");
    assert_string_equal(pool->python, "pkg.tasks");
    assert_inside(pool->directory, "");
}

static void test_flags_replace_the_file_and_add_up(void **state UNUSED)
{
    const struct config_pool *pool =
        load("listen: [tcp://127.0.0.1:1]\n" POOL "{workers: 9, retries: 4}",
             FLAGS({"workers", "1"}, {"workers", "2..5"}, {"listen", "tcp://[::1]:2"},
                   {"listen", "tcp://localhost:3"}, {"set", "max_message=1M"},
                   {"set", "preload=No"}, {"exec", "a=env A=1"}, {"exec", "b=true"}));

    assert_int_equal(pool->workers.min, 2);
    assert_int_equal(pool->workers.max, 5);
    assert_int_equal(pool->retries, 4);
    assert_false(pool->preload);
    assert_int_equal(pool->exec.count, 2);
    assert_int_equal(config->max_message, MIB);
    assert_int_equal(config->listener_count, 2);
    assert_string_equal(config->listeners[0].name, "tcp://[::1]:2");
}

static void test_a_warm_program(void **state UNUSED)
{
    const char *text = POOL "{stdio: {command: [node, my app.js, ''], methods: one}}";
    const struct config_pool *pool = load(text, NULL);

    assert_int_equal(pool->modules.count, 1);
    assert_string_equal(pool->modules.items[0], "stdio");
    assert_int_equal(pool->stdio.command.count, 3);
    assert_string_equal(pool->stdio.command.items[1], "my app.js");
    assert_inside(pool->directory, "/etc");

    pool = load(text, FLAGS({"stdio", "a, b.c=env 'A=1 2' ruby"}));
    assert_int_equal(pool->stdio.methods.count, 2);
    assert_string_equal(pool->stdio.methods.items[1], "b.c");
    assert_string_equal(pool->stdio.command.items[1], "A=1 2");
    assert_inside(pool->directory, "");

    assert_refused("pools: {a: {exec: {x: y}, stdio: {command: z, methods: z}}, a.stdio: {}}", NULL,
                   "the name \"a.stdio\" is taken");
    assert_refused("{}", FLAGS({"stdio", "node app.js"}), "expected METHOD[,METHOD]...=COMMAND");
    assert_refused("{}", FLAGS({"stdio", "a="}), "command: the value is missing");
    assert_refused("{}", FLAGS({"stdio", "a=node 'x"}), "a quote is not closed");
    assert_refused("{}", FLAGS({"stdio", "a,,b=x"}), "a method's name is 1 to");
    assert_refused("{}", FLAGS({"stdio", "a b=x"}), "put a comma between two names");
    assert_refused("{}", FLAGS({"stdio", "a,a=x"}), "\"a\" is given twice");
    assert_refused("{}", FLAGS({"stdio", "a=x"}, {"stdio", "b=y"}), "a pool has one program");
    assert_refused(POOL "{stdio: node app.js}", NULL, "expected a map, as in {command:");
    assert_refused(POOL "{stdio: {command: x}}", NULL, "it needs methods");
    assert_refused(POOL "{stdio: {methods: [a], command: []}}", NULL, "it needs a command");
    assert_refused(POOL "{command: x}", NULL, "it belongs under pools: NAME: stdio:");
}

static void test_bad_flags_are_named(void **state UNUSED)
{
    assert_refused("{}", FLAGS({"timeout", "soon"}),
                   "--timeout: timeout: \"soon\": expected a dur");
    assert_refused("{}", FLAGS({"set", "retrys=2"}), "did you mean \"retries\"?");
    assert_refused("{}", FLAGS({"set", "retries"}), "--set: \"retries\": expected KEY=VALUE");
    assert_refused("{}", FLAGS({"set", "methods.a=1"}), "expected methods.METHOD.SETTING=VALUE");
    assert_refused("{}", FLAGS({"set", "methods.a.rat=1"}), "did you mean \"rate\"?");
    assert_refused("{}", FLAGS({"exec", "ab=x"}, {"set", "methods.a.allow_options=on"}),
                   "allow_options is for commands, and `exec` has no \"a\"");
    assert_refused("{}", FLAGS({"set", "env=A"}), "env is no plain setting");
    assert_refused("{}", FLAGS({"exec", "a=x"}, {"exec", "a=y"}), "\"a\" is given twice");
    assert_refused("{}", FLAGS({"listen", "tcp://0.0.0.0:1"}), "must name its auth");
    assert_refused("pools: {web: {}}", FLAGS({"workers", "2"}), "etc/a.yaml has none");
    assert_refused("pools: [a]", FLAGS({"workers", "2"}), "a.yaml:1: expected a map");
}

static void test_a_method_knows_what_was_set_and_where(void **state UNUSED)
{
    const struct config_pool *pool =
        load(POOL "methods:\n      a.b: {idempotent: FALSE, rate: 0.5, max_in_flight: 0}", NULL);
    const struct config_method *method = config_find_method(pool, "a.b");

    assert_string_equal(method->where, "etc/a.yaml:4");
    assert_true(method->has_idempotent && !method->idempotent);
    assert_true(method->has_rate && method->rate == 0.5);
    assert_true(method->has_max_in_flight);
    assert_false(method->has_timeout);
    assert_null(config_find_method(pool, "a"));
}

static void test_a_merge_gives_only_what_is_lacking(void **state UNUSED)
{
    load("pools:\n  a: &base {workers: 3, retries: 2}\n  b: {<<: *base, workers: 5}", NULL);
    assert_int_equal(config->pools[1].workers.max, 5);
    assert_int_equal(config->pools[1].retries, 2);
}

static void test_config_keeps_its_types(void **state UNUSED)
{
    const struct config_pool *pool =
        load(POOL "config: {1: [-2, 0x10, 1.5, True, ~, '7', yes, 1.2.3, !!str 8]}", NULL);
    msgpack_unpacked value = {0};
    char text[128];

    assert_int_equal(msgpack_unpack_next(&value, pool->config.data, pool->config.size, NULL),
                     MSGPACK_UNPACK_SUCCESS);
    msgpack_object_print_buffer(text, sizeof(text), value.data);
    assert_string_equal(text,
                        "{\"1\"=>[-2, 16, 1.500000, true, nil, \"7\", \"yes\", \"1.2.3\", \"8\"]}");
    msgpack_unpacked_destroy(&value);
}

static void test_files_as_editors_save_them(void **state UNUSED)
{
    static const char text[] = "pools:\r\n  a:\r\n    retries: 7\r\n";

    assert_int_equal(load("\xef\xbb\xbfpools:\r\n  a: {retries: 7}\r\n", NULL)->retries, 7);
    assert_int_equal(load("---\npools: {a: {retries: 7}}\n---\n", NULL)->retries, 7);
    for (int form = 0; form < 4; form++) {
        bool big_endian = form & 1;
        struct buf wide = {0};

        if (form >= 2)
            buf_append(&wide, big_endian ? "\xfe\xff" : "\xff\xfe", 2);
        for (const char *c = text; *c != '\0'; c++)
            buf_append(&wide, big_endian ? (char[]){0, *c} : (char[]){*c, 0}, 2);
        try_load(buf_span(&wide), NULL);
        buf_release(&wide);
        if (form >= 2)
            assert_int_equal(config->pools[0].retries, 7);
        else
            assert_non_null(strstr(buf_text(&why), "UTF-16 with no byte order mark"));
    }
}

static void test_mistakes_get_their_line_and_cause(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {POOL "wrokers: 2", "etc/a.yaml:3: unknown setting \"wrokers\"; did you mean \"workers\"?"},
        {"MAX-MESSAGE: 1M", "did you mean \"max_message\"?"},
        {"\nworkers: 2", ":2: workers is a pool's setting"},
        {"pools:\n  workers: 2", ":2: workers is a pool's setting"},
        {"user: root\n\nuser: root", ":3: duplicate key \"user\"; it is also on line 1"},
        {"pools:\n\tdefault: {}", ":2: a tab"},
        {POOL "retries: 1\n\ttimeout: 1", ":4: a tab"},
        {"a: 1\nb: caf\xe9\n", ":2: incomplete UTF-8 octet sequence; save the file as UTF-8"},
        {"listen: [a,\nb", "bad YAML"},
        {POOL "serve: [*]", "put a glob in quotes"},
        {"a: &a [*a]", "inside its own anchor"},
        {"user: !secret x", "the tag !secret"},
        {"user: \"ro\\0ot\"", "NUL"},
        {"user: root\n---\nuser: root", ":3: a second document"},
        {"", "etc/a.yaml: the file is empty"},
        {"```yaml\nuser: root\n```", ":1: a backquote"},
        {"#\nuser:\xc2\xa0root\npools: {}", "line 2 has a no-break space"},
        {"{\"user\": \"\\ud83d\\ude00\"}", ":1: YAML has no surrogate pairs"},
        {"just words", ":1: expected a server's settings"},
        {"max_message:", "max_message: the value is missing"},
        {"max_message: [1]", "expected one value, not a list"},
        {"max_message: 9G", "it must be from 256 to 1G"},
        {"access_log: maybe", "expected true or false"},
        {"user: no-such-user-here", "no such user"},
        {"keep: 7d", "it belongs under jobs:"},
        {"pools: {../x: {}}", "cannot name a pool"},
        {POOL "workers: 0", ":3: workers: \"0\": it must be from 1 to 1024"},
        {POOL "workers: 100000", "it must be from 1 to 1024"},
        {POOL "timeout: 0", "it must be from 1ms to 365d"},
        {POOL "timeout: -1s", "negative"},
        {POOL "max_memory: 512", "from 1M to 16T, or 0 for off"},
        {POOL "modules: [tset]", "expected test, fault, http or the path"},
        {POOL "directory: nowhere", "No such file"},
        {POOL "env: [A=1]", "expected a map"},
        {POOL "config: {mode: 0755}", "a leading 0 is ambiguous"},
        {POOL "config: 99999999999999999999", "64 bits"},
        {POOL "methods: {a: {rate: nan}}", "it must be from"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], NULL, cases[i][1]);
}

static void test_unsafe_or_meaningless_listeners_are_refused(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"listen: zmq+tcp://192.0.2.1:1", "must name its auth"},
        {"listen: 'tcp://[::]:1'", "must name its auth"},
        {"listen: {endpoint: 'unix:a', auth: token}", "is for HTTP"},
        {"listen: {endpoint: 'unix:a', auth: curve}", "is for ZeroMQ"},
        {"listen: {endpoint: 'zmq+ipc://a', auth: curve}", "needs both key and clients"},
        {"listen: {endpoint: 'unix:a', allow: []}", "an empty list"},
        {"listen: {endpoint: 'unix:a', allow: }", "an empty list"},
        {"listen: {endpoint: 'unix:a', mode: 680}", "three octal digits"},
        {"listen: {endpoint: 'tcp://127.0.0.1:1', mode: 660}", "only to a socket file"},
        {"listen: {endpoint: 'unix:a', error_reply: a.yaml}", "only to an opaque listener"},
        {"listen: {mode: 660}", "needs an endpoint"},
        {"listen:\n- unix:a\n- unix:a", "is listed twice; also at etc/a.yaml:2"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], NULL, cases[i][1]);
    load("listen: [{endpoint: 'tcp://192.0.2.1:1', auth: None}, systemd:web,"
         " {endpoint: 'unix:a', mode: 0660, group: 0, errors: text, allow: a.*}]",
         NULL);
    assert_false(config->listeners[1].has_auth);
    assert_int_equal(config->listeners[1].group, CONFIG_NO_GROUP);
    assert_int_equal(config->listeners[2].mode, 0660);
    assert_int_equal(config->listeners[2].group, 0);
    assert_true(config->listeners[2].text_errors);
}

static void test_bombs_are_refused(void **state UNUSED)
{
    struct buf text = {0};

    buf_printf(&text, "a0: &a0 [x, x]\n");
    for (int i = 1; i < 20; i++)
        buf_printf(&text, "a%d: &a%d [*a%d, *a%d, *a%d]\n", i, i, i - 1, i - 1, i - 1);
    assert_refused(buf_text(&text), NULL, ":10: too large");

    buf_clear(&text);
    buf_printf(&text, "a: &a %0*d\nb: [*a, *a, *a, *a]", 1000000, 1);
    assert_refused(buf_text(&text), NULL, ":2: too large");

    buf_clear(&text);
    for (int i = 0; i < 1000000; i++)
        buf_append(&text, "[", 1);
    assert_refused(buf_text(&text), NULL, ":1: nested more than 24 deep");
    buf_release(&text);
}

static void test_keys_in_both_forms(void **state UNUSED)
{
    uint8_t keys[2 * CONFIG_KEY_BYTES];

    assert_non_null(zmq_z85_decode(keys, KEY_A KEY_B));
    assert_int_equal(mkdir("etc/c", 0700), 0);
    write_file("etc/s",
               "curve\r\n  public-key = \"" KEY_A "\"\r\n  secret-key = \"" KEY_B "\"\r\n");
    assert_refused(CURVE, NULL, "holds no public key");

    write_file("etc/c/a.key", "# a comment\ncurve\n    public-key = \"" KEY_A "\"\n");
    write_file("etc/c/a.key_secret", "passed over");
    write_file("etc/c/b.pub", "\xef\xbb\xbf" KEY_B "\r\n");
    load(CURVE, NULL);
    assert_memory_equal(config->listeners[0].secret_key, keys + CONFIG_KEY_BYTES, CONFIG_KEY_BYTES);
    assert_int_equal(config->listeners[0].client_keys.size, sizeof(keys));
    assert_memory_equal(config->listeners[0].client_keys.data, keys, sizeof(keys));

    write_file("etc/c/c.pub.old", KEY_A);
    assert_refused(CURVE, NULL, "c.pub.old is not named *.pub or *.key");
    write_file("etc/c/b.pub", "public-key = \"short\"");
    assert_refused(CURVE, NULL, "b.pub: a key in it is not 40 characters");
    write_file("etc/s", "public-key = \"" KEY_A "\"");
    assert_refused(CURVE, NULL, "holds no secret-key");
}

static void test_a_pipe_is_refused_without_waiting(void **state UNUSED)
{
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_null(config_load(&(struct config_source){"pipe", folder}, &why));
    assert_string_equal(buf_text(&why), "pipe: cannot read it: it is not a regular file");
}

static void test_the_state_folder_in_order(void **state UNUSED)
{
    static const char *const steps[][3] = {
        {"HOME", "/h", "/h/.local/state/mwpool"},
        {"XDG_STATE_HOME", "/x", "/x/mwpool"},
        {"STATE_DIRECTORY", "/s:/t", "/s"},
        {"MWPOOL_STATE_DIR", "/m", "/m"},
    };

    for (size_t i = 0; i < COUNT_OF(steps); i++)
        assert_int_equal(setenv(steps[i][0], "", 1), 0);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        assert_int_equal(setenv(steps[i][0], steps[i][1], 1), 0);
        load("{}", NULL);
        assert_string_equal(config->state_dir, steps[i][2]);
    }
    load("state_dir: ~/f", NULL);
    assert_string_equal(config->state_dir, "/h/f");
}

static void test_the_tightest_cgroup_quota_counts(void **state UNUSED)
{
    assert_int_equal(mkdir("a", 0700) | mkdir("a/b", 0700) | mkdir("cpu,cpuacct", 0700), 0);
    write_file("v2", "0::/a/b\n");
    write_file("a/b/cpu.max", "max 100000\n");
    assert_int_equal(cpus_quota("v2", folder), UINT32_MAX);
    write_file("a/cpu.max", "250000 100000\n");
    write_file("cpu.max", "800000 100000\n");
    assert_int_equal(cpus_quota("v2", folder), 3);

    write_file("v1", "5:memory:/a\n4:cpu,cpuacct:/seen/only/by/the/host\n");
    write_file("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_file("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(cpus_quota("v1", folder), UINT32_MAX);
    write_file("cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
    assert_int_equal(cpus_quota("v1", folder), 4);
    assert_int_equal(cpus_quota("missing", folder), UINT32_MAX);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_folder, leave_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_a_file_of_comments_gives_the_defaults),
        TEST(test_paths_are_relative_to_where_they_were_written),
        TEST(test_flags_replace_the_file_and_add_up),
        TEST(test_a_warm_program),
        TEST(test_bad_flags_are_named),
        TEST(test_a_method_knows_what_was_set_and_where),
        TEST(test_a_merge_gives_only_what_is_lacking),
        TEST(test_config_keeps_its_types),
        TEST(test_files_as_editors_save_them),
        TEST(test_mistakes_get_their_line_and_cause),
        TEST(test_unsafe_or_meaningless_listeners_are_refused),
        TEST(test_bombs_are_refused),
        TEST(test_keys_in_both_forms),
        TEST(test_a_pipe_is_refused_without_waiting),
        TEST(test_the_state_folder_in_order),
        TEST(test_the_tightest_cgroup_quota_counts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
