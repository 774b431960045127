/* client_leaks.c: make many calls and many connections through libmwpool, good and failed, and
 * print how much this process has grown after each kind, as JSON lines.
 *
 *     client_leaks ENDPOINT DEAD_ENDPOINT
 */
#include <err.h>
#include <malloc.h>
#include <mwpool/client.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/proc.h"

enum {
    CALLS = 1000000,
    CONNECTIONS = 10000,
    WINDOW = 64,
};

struct trial {
    const char *name;
    void (*run)(const struct trial *trial, long count);
    const char *endpoint;
    const char *method;
    enum mw_code expected;
    long count;
};

static long answered;

static void check(void *context, const struct mw_answer *answer)
{
    const struct trial *trial = context;

    if (mw_answer_code(answer) != trial->expected)
        errx(1, "%s: %s", trial->name, mw_code_name(mw_answer_code(answer)));
    answered++;
}

static struct mw_client *open_client(const char *endpoint)
{
    const struct mw_client_options options = {.size = sizeof(options), .fail_fast = true};
    struct mw_client *client = mw_client_open(endpoint, &options);

    if (client == NULL)
        errx(1, "%s", mw_client_error());
    return client;
}

static void call_many(const struct trial *trial, long count)
{
    static struct mw_client *client; /* one for all: a leak until close is still a leak */

    client = client != NULL ? client : open_client(trial->endpoint);
    answered = 0;
    for (long sent = 0; answered < count; mw_client_step(client)) {
        for (; sent < count && sent < answered + WINDOW; sent++)
            if (mw_client_start(client, trial->method, NULL, 0, NULL, check, (void *)trial, NULL))
                errx(1, "%s", mw_client_error());
        struct pollfd watch = {mw_client_fd(client), mw_client_events(client), 0};
        if (poll(&watch, 1, mw_client_timeout(client)) < 0)
            err(1, "poll");
    }
}

static void connect_many(const struct trial *trial, long count)
{
    for (long i = 0; i < count; i++) {
        struct mw_client *client = open_client(trial->endpoint);
        struct mw_answer *answer = mw_client_call(client, trial->method, NULL, 0, NULL);

        check((void *)trial, answer);
        mw_answer_free(answer);
        mw_client_close(client);
    }
}

static long heap_bytes(void)
{
    return (long)(mallinfo2().uordblks + mallinfo2().hblkhd);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: client_leaks ENDPOINT DEAD_ENDPOINT");

    const struct trial trials[] = {
        {"calls", call_many, argv[1], "test.ping", MW_OK, CALLS},
        {"failed calls", call_many, argv[1], "test.echo", MW_BAD_REQUEST, CALLS},
        {"connections", connect_many, argv[1], "test.ping", MW_OK, CONNECTIONS},
        {"failed connections", connect_many, argv[2], "test.ping", MW_DISCONNECTED, CONNECTIONS},
    };
    for (const struct trial *trial = trials; trial < trials + 4; trial++) {
        trial->run(trial, trial->count / 20);

        long descriptors = proc_descriptors(getpid());
        if (descriptors == PROC_UNKNOWN)
            err(1, "/proc/self/fd");

        long bytes = heap_bytes();
        trial->run(trial, trial->count);
        bytes = heap_bytes() - bytes;
        (void)printf("{\"name\": \"%s\", \"count\": %ld, \"bytes\": %ld, \"descriptors\": %ld}\n",
                     trial->name, trial->count, bytes, proc_descriptors(getpid()) - descriptors);
    }
    return 0;
}
