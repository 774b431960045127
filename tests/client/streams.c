/* streams.c: cases about reading streams. */
#include <malloc.h>
#include <pthread.h>

#include "check.h"

enum {
    MANY = 40000, /* more than two windows */
    STREAMS = 4,
    HELD_MAX = 4 << 20,
};

#define ENDLESS BYTES("\x91\xce\x7f\xff\xff\xff")

struct tally {
    struct mw_client *client;
    uint32_t stream;
    int items;
    int pause_at, close_at;
    struct outcome end;
};

static uint32_t start_count(struct mw_client *client, uint32_t total, mw_answer_callback *callback,
                            void *context)
{
    char params[6];
    uint32_t stream;

    CHECK(mw_client_stream(client, "test.count", params, pack_number(params, total), NULL, callback,
                           context, &stream) == MW_OK);
    return stream;
}

/* Checks that the items count up from `*next`, until that is `limit`; or returns the answer. */
static struct mw_answer *read_until(struct mw_client *client, uint32_t stream, uint32_t *next,
                                    uint32_t limit)
{
    for (; *next < limit; ++*next) {
        struct mw_answer *item = mw_client_next_item(client, stream);

        if (!mw_answer_is_item(item))
            return item;
        CHECK(mw_answer_result(item)->via.u64 == *next);
        mw_answer_free(item);
    }
    return NULL;
}

static void *read_many(void *client)
{
    uint32_t next = 0;

    EXPECT(read_until(client, start_count(client, MANY, NULL, NULL), &next, UINT32_MAX), MW_OK,
           true);
    CHECK(next == MANY);
    return NULL;
}

static void stream_threads(void)
{
    struct mw_client *client = open_client(NULL);
    pthread_t threads[STREAMS];
    uint32_t stream;

    for (int i = 0; i < STREAMS; i++)
        CHECK(pthread_create(&threads[i], NULL, read_many, client) == 0);
    for (int i = 0; i < STREAMS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK(mw_client_stream(client, "test.ping", NULL, 0, NULL, NULL, NULL, NULL) == MW_BAD_REQUEST);
    CHECK(mw_client_stream(client, "no.such", NULL, 0, NULL, NULL, NULL, &stream) == MW_OK);
    EXPECT(mw_client_next_item(client, stream), MW_NOT_FOUND, false);
    EXPECT(mw_client_next_item(client, stream), MW_CANCELLED, true);
    mw_client_close(client);
}

static void count(void *context, const struct mw_answer *next)
{
    struct tally *tally = context;

    CHECK(tally->end.count == 0);
    if (!mw_answer_is_item(next)) {
        record(&tally->end, next);
        return;
    }
    CHECK(mw_answer_result(next)->via.u64 == (uint64_t)tally->items);
    if (++tally->items == tally->pause_at)
        mw_client_pause_stream(tally->client, tally->stream, true);
    if (tally->items == tally->close_at)
        mw_client_close_stream(tally->client, tally->stream);
}

static void stream_callbacks(void)
{
    struct mw_client *client = open_client(NULL);
    struct tally plain = {client}, paused = {client, .pause_at = 5}, left = {client, .close_at = 7};
    struct tally unfinished = {client, .pause_at = 1};

    paused.stream = start_count(client, MANY, count, &paused);
    left.stream = start_count(client, INT32_MAX, count, &left);
    plain.stream = start_count(client, MANY, count, &plain);
    turn_until(client, &plain.end.count, 1);
    turn_until(client, &paused.items, 5);
    turn_until(client, &left.items, 7);
    CHECK(plain.items == MANY && plain.end.code == MW_OK && paused.items == 5);
    mw_client_pause_stream(client, paused.stream, false);
    turn_until(client, &paused.end.count, 1);
    CHECK(paused.items == MANY && paused.end.code == MW_OK);
    ask("wait until all are answered");

    unfinished.stream = start_count(client, INT32_MAX, count, &unfinished);
    turn_until(client, &unfinished.items, 1);
    mw_client_close(client);
    CHECK(unfinished.end.count == 1 && unfinished.end.code == MW_CANCELLED);
    CHECK(left.items == 7 && left.end.count == 0);
}

static size_t heap_size(void)
{
    const struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd;
}

static void slow_reader(void)
{
    struct mw_client *client = open_client(OPTIONS(.timeout_ms = PATIENCE_MS));
    uint32_t next = 0, stream = start_count(client, INT32_MAX, NULL, NULL);

    CHECK(read_until(client, stream, &next, 1) == NULL);

    const size_t before = heap_size();
    for (uint32_t i = 0; i < 10; i++) {
        read_many(client);
        check_echo(client, i);
    }
    CHECK(heap_size() < before + HELD_MAX);
    CHECK(read_until(client, stream, &next, MANY) == NULL);
    mw_client_cancel(client, stream);
    EXPECT(read_until(client, stream, &next, 2 * MANY), MW_CANCELLED, true);
    mw_client_close(client);
}

static void stream_deadlines(void)
{
    struct mw_client *client = open_client(OPTIONS(.timeout_ms = 500));
    uint32_t next = 0, stream = start_count(client, INT32_MAX, NULL, NULL);

    for (int64_t until_ms = now_ms() + 1000; now_ms() < until_ms;)
        CHECK(read_until(client, stream, &next, next + 1) == NULL);
    ask("freeze the router");
    EXPECT(read_until(client, stream, &next, UINT32_MAX), MW_TIMEOUT, true);
    ask("thaw the router");
    next = 0;
    CHECK(mw_client_stream(client, "test.count", ENDLESS, CALL_OPTIONS(.timeout_ms = 300), NULL,
                           NULL, &stream) == MW_OK);

    struct mw_answer *end = read_until(client, stream, &next, INT32_MAX);
    CHECK(mw_answer_code(end) == MW_TIMEOUT);
    mw_answer_free(end);
    ask("wait until all are answered");
    mw_client_close(client);
}

static void stream_outage(void)
{
    struct mw_client *client = open_client(NULL);
    uint32_t next = 0, stream = start_count(client, INT32_MAX, NULL, NULL);

    CHECK(read_until(client, stream, &next, 1) == NULL);
    ask("kill");
    ask("start");
    EXPECT(read_until(client, stream, &next, INT32_MAX), MW_DISCONNECTED, true);
    check_echo(client, 1);
    ask("wait until all are answered");
    (void)start_count(client, 3, NULL, NULL); /* the close frees it */
    mw_client_close(client);
}

/* The server sends 200 items of 100,000 bytes at once. */
static void flood(void)
{
    struct mw_client *client = open_client(OPTIONS(.max_message = 1 << 20));
    struct mw_answer *next;
    uint32_t stream;
    long count = 0;

    CHECK(mw_client_stream(client, "flood", BYTES("\x90"), NULL, NULL, NULL, &stream) == MW_OK);
    EXPECT(mw_client_call(client, "after", BYTES("\x90"), NULL), MW_OK, true);
    for (; mw_answer_is_item(next = mw_client_next_item(client, stream)); mw_answer_free(next))
        CHECK(strtol(mw_answer_result(next)->via.str.ptr, NULL, 10) == count++);
    CHECK(count > 0 && count < 110);
    EXPECT(next, MW_OVERLOADED, true);
    EXPECT(mw_client_call(client, "again", BYTES("\x90"), NULL), MW_OK, true);
    mw_client_close(client);
}

const struct check_case stream_cases[] = {
    {"stream_threads", stream_threads},
    {"stream_callbacks", stream_callbacks},
    {"slow_reader", slow_reader},
    {"stream_deadlines", stream_deadlines},
    {"stream_outage", stream_outage},
    {"flood", flood},
    {NULL, NULL},
};
