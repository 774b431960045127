/* calls.c: cases about calls while the server stays up. */
#include <ev.h>
#include <pthread.h>
#include <stdatomic.h>

#include "check.h"

enum {
    PIPELINED = 3000,
    THREADS = 6,
    CALLS_PER_THREAD = 200,
    LARGE_SIZE = 4 << 20,
};

static struct mw_answer *echo_large(struct mw_client *client)
{
    char *params = calloc(1, 6 + LARGE_SIZE);

    CHECK(params != NULL);
    pack_number(params, LARGE_SIZE);
    params[1] = '\xc6';
    params[5 + LARGE_SIZE] = 'z';

    struct mw_answer *answer = mw_client_call(client, "test.echo", params, 6 + LARGE_SIZE, NULL);
    free(params);
    return answer;
}

static void answers(void)
{
    struct mw_client *client = open_client(NULL);
    size_t size;

    struct mw_answer *large = echo_large(client);
    CHECK(mw_answer_code(large) == MW_OK && mw_answer_error_bytes(large, &size) == NULL);
    CHECK(mw_answer_result(large)->via.bin.size == LARGE_SIZE);
    CHECK(mw_answer_result(large)->via.bin.ptr[LARGE_SIZE - 1] == 'z');
    mw_answer_free(large);
    EXPECT(mw_client_call(client, "no.such", NULL, 0, NULL), MW_NOT_FOUND, false);

    const char *const meta[] = {"trace", "t-17", NULL};
    struct mw_answer *crash =
        mw_client_call(client, "fault.crash", NULL, 0, CALL_OPTIONS(.meta = meta));
    struct mw_answer *copy = mw_answer_copy(crash);
    EXPECT(crash, MW_CRASHED, true);
    CHECK(mw_answer_result(copy) == NULL && mw_answer_request(copy) != NULL);
    CHECK(mw_answer_incident(copy) != NULL && mw_answer_message(copy)[0] != '\0');
    EXPECT(copy, MW_CRASHED, true);
    check_echo(client, 7);
    mw_client_close(client);
}

static void check_refused(const char *text, const struct mw_client_options *options,
                          const char *cause)
{
    CHECK(mw_client_open(text, options) == NULL);
    CHECK(strstr(mw_client_error(), cause) != NULL);
}

static void bad_use(void)
{
    struct mw_client *client = open_client(OPTIONS(.max_pending = 2, .max_message = 1000));
    const char *const odd_meta[] = {"key", NULL};
    struct outcome outcome = {0};
    char deep[41] = {0};

    check_refused("nats://127.0.0.1:1/x", NULL, "not nats");
    check_refused("http://127.0.0.1:1", NULL, "not http");
    check_refused("nonsense", NULL, "nonsense");
    check_refused(endpoint, &(struct mw_client_options){0}, "size");
    check_refused("unix:x", OPTIONS(.curve_server_key = "x"), "ZeroMQ");
    check_refused("zmq+ipc://x", OPTIONS(.curve_server_key = "x"), "Z85");

    memset(deep, 0x91, sizeof deep - 1);
    EXPECT(mw_client_call(client, "test.echo", deep, sizeof deep, NULL), MW_TOO_LARGE, false);
    EXPECT(mw_client_call(client, "", NULL, 0, NULL), MW_BAD_REQUEST, false);
    EXPECT(mw_client_call(client, "test.echo", BYTES("\x92\x01"), NULL), MW_BAD_REQUEST, false);
    EXPECT(mw_client_call(client, "test.echo", BYTES("\x01"), NULL), MW_BAD_REQUEST, false);
    EXPECT(mw_client_call(client, "test.ping", NULL, 0, CALL_OPTIONS(.meta = odd_meta)),
           MW_BAD_REQUEST, false);
    EXPECT(echo_large(client), MW_TOO_LARGE, false);
    CHECK(mw_client_fire(client, "mwpool/incident", NULL, 0) == MW_DENIED);
    check_echo(client, 1);

    for (int i = 0; i < 3; i++)
        CHECK(mw_client_start(client, "test.sleep", TEN_MINUTES, NULL, record, &outcome, NULL) ==
              (i < 2 ? MW_OK : MW_OVERLOADED));
    mw_client_close(client);
    CHECK(outcome.count == 2);
}

static void server_limit(void)
{
    struct mw_client *client = open_client(NULL);
    struct outcome slow = {0};

    /* This keeps the refusing connection open, so that the next call is written to it. */
    CHECK(mw_client_start(client, "test.sleep", BYTES("\x91\x01"), NULL, record, &slow, NULL) ==
          MW_OK);
    EXPECT(echo_large(client), MW_TOO_LARGE, false);
    check_echo(client, 1);
    mw_client_close(client);
}

static void deadline_and_cancel(void)
{
    struct mw_client *client = open_client(NULL);
    struct outcome outcome = {0};
    uint32_t call;

    check_echo(client, 1);
    int64_t start_ms = now_ms();
    struct mw_answer *late =
        mw_client_call(client, "test.sleep", TEN_MINUTES, CALL_OPTIONS(.timeout_ms = 300));
    CHECK(now_ms() - start_ms >= 299 && now_ms() - start_ms < 300 + SLACK_MS);
    CHECK(mw_answer_code(late) == MW_TIMEOUT);
    mw_answer_free(late);

    CHECK(mw_client_start(client, "test.sleep", TEN_MINUTES, NULL, record, &outcome, &call) ==
          MW_OK);
    mw_client_cancel(client, call);
    mw_client_cancel(client, call);
    turn_until(client, &outcome.count, 1);
    ask("wait until all are answered");
    mw_client_close(client);
    CHECK(outcome.count == 1 && outcome.code == MW_CANCELLED);
}

static atomic_int echoed;

static void on_echo(void *context, const struct mw_answer *answer)
{
    uint32_t *expected = context;

    CHECK(mw_answer_code(answer) == MW_OK && mw_answer_result(answer)->via.u64 == *expected);
    *expected = UINT32_MAX; /* so that a second answer fails */
    echoed++;
}

static void *start_echoes(void *client)
{
    static uint32_t numbers[PIPELINED];
    char params[6];

    for (uint32_t i = 0; i < PIPELINED; i++) {
        numbers[i] = i;
        CHECK(mw_client_start(client, "test.echo", params, pack_number(params, i), NULL, on_echo,
                              &numbers[i], NULL) == MW_OK);
    }
    return NULL;
}

static void poll_loop(void)
{
    struct mw_client *client = open_client(NULL);

    CHECK(mw_client_fd(client) >= 0 && mw_client_timeout(client) == -1);
    start_echoes(client);
    while (echoed < PIPELINED)
        turn(client);
    mw_client_close(client);
}

static void libev_loop(void)
{
    struct ev_loop *loop = ev_loop_new(EVFLAG_NOENV);
    struct mw_client *client = open_client(NULL);

    CHECK(mw_client_attach(client, loop) == MW_OK);
    start_echoes(client);
    while (echoed < PIPELINED)
        ev_run(loop, EVRUN_ONCE);
    mw_client_close(client);
    CHECK(!ev_run(loop, EVRUN_NOWAIT)); /* no watcher is left */
    ev_loop_destroy(loop);
}

static void on_outer(void *client, const struct mw_answer *answer)
{
    int before = echoed;

    start_echoes(client);
    check_echo(client, 5);
    mw_client_step(client);
    CHECK(echoed == before && mw_answer_result(answer)->via.boolean);
}

static void blocking_in_callback(void)
{
    struct mw_client *client = open_client(NULL);

    CHECK(mw_client_start(client, "test.ping", NULL, 0, NULL, on_outer, client, NULL) == MW_OK);
    while (echoed < PIPELINED)
        turn(client);
    mw_client_close(client);
}

static void *call_many(void *client)
{
    static atomic_uint next;

    for (int i = 0; i < CALLS_PER_THREAD; i++)
        check_echo(client, next++);
    return NULL;
}

static void threads(void)
{
    struct mw_client *client = open_client(NULL);
    pthread_t ids[THREADS];

    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&ids[i], NULL, i == 0 ? start_echoes : call_many, client) == 0);
    while (echoed < PIPELINED)
        turn(client);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(ids[i], NULL) == 0);
    mw_client_close(client);
}

static void curve(void)
{
    const char *server = getenv("SERVER_KEY");
    struct mw_client *known =
        open_client(OPTIONS(.curve_server_key = server, .curve_secret_key = getenv("KNOWN_KEY")));
    struct mw_client *stranger = open_client(OPTIONS(.fail_fast = true, .curve_server_key = server,
                                                     .curve_secret_key = getenv("UNKNOWN_KEY")));

    check_echo(known, 1);
    struct mw_answer *refusal = mw_client_call(stranger, "test.ping", NULL, 0, NULL);
    CHECK(strstr(mw_answer_message(refusal), "key") != NULL);
    EXPECT(refusal, MW_DISCONNECTED, false);
    mw_client_close(known);
    mw_client_close(stranger);
}

const struct check_case call_cases[] = {
    {"answers", answers},
    {"bad_use", bad_use},
    {"server_limit", server_limit},
    {"deadline_and_cancel", deadline_and_cancel},
    {"poll_loop", poll_loop},
    {"libev_loop", libev_loop},
    {"blocking_in_callback", blocking_in_callback},
    {"threads", threads},
    {"curve", curve},
    {NULL, NULL},
};
