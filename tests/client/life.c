/* life.c: cases about closing, forking, outages and leaks. */
#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum {
    PENDING = 20,
    SLEEPERS = 3,
    CHILDREN = 4,
    LEAK_CALLS = 1000,
    LEAK_ALLOWANCE = 32 * 1024,
};

static struct outcome pending[PENDING];

static void start_pending(struct mw_client *client)
{
    for (int i = 0; i < PENDING; i++)
        CHECK(mw_client_start(client, "test.sleep", TEN_MINUTES, NULL, record, &pending[i], NULL) ==
              MW_OK);
}

static void check_pending(enum mw_code code, bool started)
{
    for (int i = 0; i < PENDING; i++) {
        if (pending[i].code != code)
            fprintf(stderr, "call %d got %s\n", i, mw_code_name(pending[i].code));
        CHECK(pending[i].count == 1 && pending[i].code == code && pending[i].started == started);
    }
}

static void close_in_time(struct mw_client *client)
{
    int64_t start_ms = now_ms();

    mw_client_close(client);
    CHECK(now_ms() - start_ms < 1000 + SLACK_MS);
}

static int closed;

static void on_answer_close(void *client, const struct mw_answer *answer)
{
    close_in_time(client);
    CHECK(mw_answer_code(answer) == MW_OK && pending[0].count == 0);
    EXPECT(mw_client_call(client, "test.ping", NULL, 0, NULL), MW_CANCELLED, false);
    mw_client_close(client);
    closed++;
}

static void close_in_callback(void)
{
    struct mw_client *client = open_client(NULL);

    start_pending(client);
    CHECK(mw_client_start(client, "test.ping", NULL, 0, NULL, on_answer_close, client, NULL) ==
          MW_OK);
    turn_until(client, &closed, 1);
    check_pending(MW_CANCELLED, true);
    ask("wait until all are answered");
}

static void *sleep_until_closed(void *client)
{
    EXPECT(mw_client_call(client, "test.sleep", TEN_MINUTES, NULL), MW_CANCELLED, true);
    return NULL;
}

static pthread_t sleepers[SLEEPERS];

static void start_sleepers(struct mw_client *client)
{
    for (int i = 0; i < SLEEPERS; i++)
        CHECK(pthread_create(&sleepers[i], NULL, sleep_until_closed, client) == 0);
    ask("wait until three are unanswered");
}

static void join_sleepers(void)
{
    for (int i = 0; i < SLEEPERS; i++)
        CHECK(pthread_join(sleepers[i], NULL) == 0);
}

static void close_under_threads(void)
{
    struct mw_client *client = open_client(NULL);

    start_sleepers(client);
    close_in_time(client);
    join_sleepers();
}

static void no_server(void)
{
    struct mw_client *hasty = open_client(OPTIONS(.fail_fast = true));
    struct mw_client *client = open_client(NULL);

    ask("stop");
    struct mw_answer *answer = mw_client_call(hasty, "test.ping", NULL, 0, NULL);
    CHECK(strstr(mw_answer_message(answer), endpoint) != NULL);
    EXPECT(answer, MW_DISCONNECTED, false);
    mw_client_close(hasty);
    EXPECT(mw_client_call(client, "test.ping", NULL, 0, CALL_OPTIONS(.timeout_ms = 100)),
           MW_TIMEOUT, false);
    start_pending(client);
    CHECK(mw_client_fire(client, "unheard", NULL, 0) == MW_OK);
    close_in_time(client);
    check_pending(MW_CANCELLED, false);
}

static void frozen_server(void)
{
    struct mw_client *client = open_client(NULL);

    check_echo(client, 1);
    ask("freeze the router");
    int64_t start_ms = now_ms();
    EXPECT(mw_client_call(client, "test.ping", NULL, 0, CALL_OPTIONS(.timeout_ms = 100)),
           MW_TIMEOUT, true);
    CHECK(now_ms() - start_ms < 350 + SLACK_MS);
    start_pending(client);
    close_in_time(client);
    check_pending(MW_CANCELLED, true);
    ask("thaw the router");
}

static void outage(void)
{
    struct mw_client *client = open_client(NULL);
    struct outcome waiting = {0};

    start_pending(client);
    check_echo(client, 1);
    CHECK(mw_client_fire(client, "unconfirmed", NULL, 0) == MW_OK);
    ask("kill");
    turn_until(client, &pending[PENDING - 1].count, 1);
    check_pending(MW_DISCONNECTED, true);
    CHECK(mw_client_start(client, "test.ping", NULL, 0, NULL, record, &waiting, NULL) == MW_OK);
    ask("start");
    turn_until(client, &waiting.count, 1);
    CHECK(waiting.code == MW_OK);
    CHECK(mw_client_flush(client, PATIENCE_MS) == MW_DISCONNECTED);
    CHECK(mw_client_flush(client, PATIENCE_MS) == MW_OK);
    ask("wait until all are answered"); /* so none of the lost calls was sent again */
    mw_client_close(client);
}

static void half_written(void)
{
    enum {
        SIZE = 32 << 20 /* more than the kernel buffers */
    };
    struct mw_client *client = open_client(NULL);
    struct outcome outcome = {0};
    char *params = calloc(1, 6 + SIZE);

    CHECK(params != NULL);
    pack_number(params, SIZE);
    params[1] = '\xc6';
    check_echo(client, 1);
    ask("freeze the router");
    CHECK(mw_client_start(client, "test.echo", params, 6 + SIZE, NULL, record, &outcome, NULL) ==
          MW_OK);
    free(params);
    ask("kill");
    ask("start");
    turn_until(client, &outcome.count, 1);
    CHECK(outcome.code == MW_OK);
    mw_client_close(client);
}

static void run_child(struct mw_client *client, uint32_t number, uint32_t subscription)
{
    struct mw_event *event;

    alarm(2 * PATIENCE_MS / 1000); /* the parent's is not inherited */
    for (uint32_t i = 0; number > 0 && i < 50; i++)
        check_echo(client, number * 1000000 + i);
    if (number > 0)
        CHECK(mw_client_next_event(client, subscription, 0, &event) == MW_NOT_FOUND);
    mw_client_close(client);
    CHECK(pending[0].count == 0);
    _exit(0);
}

/* Gives the client things that a child must leave alone. Returns the subscription. */
static uint32_t fill_before_fork(struct mw_client *client)
{
    uint32_t subscription;

    CHECK(mw_client_subscribe(client, "x", NULL, NULL, &subscription) == MW_OK);
    start_pending(client);
    check_echo(client, 1);
    return subscription;
}

static void run_children(struct mw_client *client, uint32_t subscription)
{
    int status;

    for (uint32_t i = 0; i < CHILDREN; i++) {
        pid_t pid = fork();

        CHECK(pid >= 0);
        if (pid == 0)
            run_child(client, i, subscription);
    }
    for (int i = 0; i < CHILDREN; i++)
        CHECK(wait(&status) > 0 && status == 0);
}

static void close_after_fork(struct mw_client *client)
{
    check_echo(client, 2);
    mw_client_close(client);
    check_pending(MW_CANCELLED, true); /* not `disconnected`: the connection was left alone */
}

/* GCC's ASan lets a fork catch its allocator locked by another thread, and the child then hangs in
 * malloc. So here the threads, libzmq's too, are all asleep at the fork. */
static void forks_under_threads(void)
{
    struct mw_client *client = open_client(NULL);

    start_sleepers(client);

    uint32_t subscription = fill_before_fork(client);
    wait_until_other_threads_sleep();
    run_children(client, subscription);
    close_after_fork(client);
    join_sleepers();
}

static atomic_bool forking;

static void *call_while_forking(void *client)
{
    for (uint32_t i = 0; forking; i++)
        check_echo(client, i);
    return NULL;
}

static void forks_amid_calls(void)
{
    struct mw_client *client = open_client(NULL);
    uint32_t subscription = fill_before_fork(client);
    pthread_t thread;

    forking = true;
    CHECK(pthread_create(&thread, NULL, call_while_forking, client) == 0);
    run_children(client, subscription);
    forking = false;
    CHECK(pthread_join(thread, NULL) == 0);
    close_after_fork(client);
}

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    CHECK(folder != NULL);
    while (readdir(folder) != NULL)
        count++;
    closedir(folder);
    return count;
}

static void flat_memory(void)
{
    struct mw_client *client = open_client(NULL);
    size_t baseline = 0;

    for (uint32_t i = 0; i < LEAK_CALLS; i++) {
        if (i == LEAK_CALLS / 4)
            baseline = mallinfo2().uordblks;
        check_echo(client, i);
        EXPECT(mw_client_call(client, "no.such", NULL, 0, NULL), MW_NOT_FOUND, false);
    }
    CHECK(mallinfo2().uordblks <= baseline + LEAK_ALLOWANCE);
    mw_client_close(client);
}

static void flat_descriptors(void)
{
    int rounds = strncmp(endpoint, "zmq", 3) == 0 ? 100 : 1000;
    int baseline = count_descriptors();

    for (int i = 0; i < rounds; i++) {
        struct mw_client *client = open_client(NULL);

        CHECK(mw_client_fd(client) >= 0);
        check_echo(client, 1);
        mw_client_close(client);
    }
    CHECK(count_descriptors() == baseline);
    ask("stop");

    struct mw_client *client = open_client(OPTIONS(.fail_fast = true));
    for (int i = 0; i < rounds; i++)
        EXPECT(mw_client_call(client, "test.ping", NULL, 0, NULL), MW_DISCONNECTED, false);
    CHECK(count_descriptors() == baseline + 1);
    mw_client_close(client);
}

/* The test has made the resolver slow. */
static void slow_lookup(void)
{
    struct mw_client *client = open_client(NULL);
    struct mw_answer *answer =
        mw_client_call(client, "test.ping", NULL, 0, CALL_OPTIONS(.timeout_ms = 100));

    CHECK(strstr(mw_answer_message(answer), "looked up") != NULL);
    EXPECT(answer, MW_TIMEOUT, false);
    ask("let the lookup finish");
    check_echo(client, 1);
    mw_client_close(client);
}

const struct check_case life_cases[] = {
    {"close_in_callback", close_in_callback},
    {"close_under_threads", close_under_threads},
    {"no_server", no_server},
    {"frozen_server", frozen_server},
    {"outage", outage},
    {"half_written", half_written},
    {"forks_under_threads", forks_under_threads},
    {"forks_amid_calls", forks_amid_calls},
    {"flat_memory", flat_memory},
    {"flat_descriptors", flat_descriptors},
    {"slow_lookup", slow_lookup},
    {NULL, NULL},
};
