/* main.c: client-check CASE ENDPOINT, which uses libmwpool as any program would. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

const char *endpoint;

void check_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: failed: %s (last error: %s)\n", file, line, what, mw_client_error());
    _exit(1);
}

void check_answer(const char *file, int line, struct mw_answer *answer, enum mw_code code,
                  bool started)
{
    if (mw_answer_code(answer) != code || mw_answer_started(answer) != started) {
        fprintf(stderr, "got %s, started %d\n", mw_code_name(mw_answer_code(answer)),
                mw_answer_started(answer));
        check_fail(file, line, mw_answer_message(answer));
    }
    mw_answer_free(answer);
}

struct mw_client *open_client(const struct mw_client_options *options)
{
    struct mw_client *client = mw_client_open(endpoint, options);

    CHECK(client != NULL);
    return client;
}

int64_t now_ms(void)
{
    struct timespec now;

    CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void ask(const char *action)
{
    CHECK(puts(action) >= 0 && fflush(stdout) == 0);
    CHECK(getchar() == '\n');
}

size_t pack_number(char params[6], uint32_t number)
{
    params[0] = '\x91';
    params[1] = '\xce';
    for (int i = 0; i < 4; i++)
        params[2 + i] = (char)(number >> (24 - 8 * i));
    return 6;
}

void check_echo(struct mw_client *client, uint32_t number)
{
    char params[6];
    struct mw_answer *answer =
        mw_client_call(client, "test.echo", params, pack_number(params, number), NULL);

    CHECK(mw_answer_code(answer) != MW_OK || mw_answer_result(answer)->via.u64 == number);
    EXPECT(answer, MW_OK, true);
}

void record(void *context, const struct mw_answer *answer)
{
    struct outcome *outcome = context;

    outcome->count++;
    outcome->code = mw_answer_code(answer);
    outcome->started = mw_answer_started(answer);
}

void turn(struct mw_client *client)
{
    struct pollfd watch = {.fd = mw_client_fd(client), .events = mw_client_events(client)};

    CHECK(watch.fd >= 0 && poll(&watch, 1, mw_client_timeout(client)) >= 0);
    mw_client_step(client);
}

void turn_until(struct mw_client *client, const int *count, int wanted)
{
    while (*count < wanted)
        turn(client);
}

int main(int argc, char **argv)
{
    const struct check_case *const tables[] = {call_cases, event_cases, life_cases, stream_cases,
                                               NULL};

    CHECK(argc == 3);
    endpoint = argv[2];
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    alarm(4 * PATIENCE_MS / 1000); /* so that a hang fails */
    for (size_t i = 0; tables[i] != NULL; i++) {
        for (const struct check_case *each = tables[i]; each->name != NULL; each++) {
            if (strcmp(each->name, argv[1]) == 0) {
                each->run();
                return 0;
            }
        }
    }
    check_fail(__FILE__, __LINE__, "no such case");
}
