/* relay.c: the program mwpool-nats, through which the client commands reach nats:// without linking
 * libnats. It serves one MessagePack-RPC connection, its standard input, and ends with it or with
 * the connection to NATS. It first writes a line there: empty, or why it could not connect.
 *
 *     mwpool-nats nats://HOST:PORT/PREFIX
 */
#include "services/nats/relay.h"

#include <errno.h>
#include <mwpool/json.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "services/common/util.h"
#include "services/common/values.h"
#include "services/nats/dial.h"
#include "services/nats/protocol.h"

enum {
    TICK_MS = 20,
    READ_SIZE = 64 * 1024,
    FLUSH_MS = 5000,
};

struct relay relay;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static natsSubscription *replies, *events;

/* The lock keeps messages apart. If the command has gone, so do we. */
static void send_all(const char *data, size_t size)
{
    while (size > 0) {
        ssize_t sent = send(STDIN_FILENO, data, size, MSG_NOSIGNAL);

        if (sent < 0 && errno != EINTR)
            _exit(EXIT_FAILURE);
        data += sent > 0 ? sent : 0;
        size -= sent > 0 ? (size_t)sent : 0;
    }
}

void relay_write(const void *head, size_t head_size, const void *tail, size_t tail_size)
{
    send_all(head, head_size);
    send_all(tail, tail_size);
}

static void write_message(msgpack_object message)
{
    msgpack_sbuffer encoded = {0};

    encode(&encoded, message);
    send_all(encoded.data, encoded.size);
    msgpack_sbuffer_destroy(&encoded);
}

void relay_return(uint64_t msgid, msgpack_object result)
{
    write_message(MW_ARRAY(mw_int(1), mw_int((int64_t)msgid), mw_nil(), result));
}

void relay_fail(uint64_t msgid, enum mw_code code, bool started, const char *message)
{
    write_message(MW_ARRAY(mw_int(1), mw_int((int64_t)msgid),
                           MW_MAP({mw_text("code"), mw_text(mw_code_name(code))},
                                  {mw_text("message"), mw_text(message)},
                                  {mw_text("started"), mw_bool(started)}),
                           mw_nil()));
}

/* The command's client sorts the events by its own globs. */
static void take_event(natsMsg *message)
{
    msgpack_zone *zone = must(msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE));
    msgpack_object event = mw_nil();

    if (mw_json_to_object(natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message), zone,
                          &event, NULL)) {
        if (mw_member(event, "tag").type == MSGPACK_OBJECT_STR)
            write_message(MW_ARRAY(mw_int(2), mw_text("event"),
                                   MW_ARRAY(mw_member(event, "tag"), mw_member(event, "data"))));
        else if (integer_of(mw_member(event, "missed")) > 0)
            write_message(
                MW_ARRAY(mw_int(2), mw_text("event.missed"), MW_ARRAY(mw_member(event, "missed"))));
    }
    msgpack_zone_free(zone);
}

static void on_message(natsConnection *connection UNUSED, natsSubscription *subscription,
                       natsMsg *message, void *closure UNUSED)
{
    pthread_mutex_lock(&lock);
    (subscription == events ? take_event : relay_take_reply)(message);
    pthread_mutex_unlock(&lock);
    natsMsg_Destroy(message);
}

/* Replies may have been lost, and the end of our connection is how the command learns that. */
static void on_closed(natsConnection *connection UNUSED, void *closure UNUSED)
{
    _exit(EXIT_FAILURE);
}

static void on_error(natsConnection *connection, natsSubscription *subscription UNUSED,
                     natsStatus status, void *closure UNUSED)
{
    const char *detail = NULL;

    (void)natsConnection_GetLastError(connection, &detail);
    (void)fprintf(stderr, "mwpool: NATS reports: %s\n",
                  status == NATS_NOT_PERMITTED && detail ? detail : natsStatus_GetText(status));
    _exit(EXIT_FAILURE);
}

static void subscribe(uint64_t msgid)
{
    char *subject = formatted("%s" EVENTS_SUFFIX ".>", relay.prefix);
    natsStatus status = NATS_OK;

    if (events == NULL)
        status = natsConnection_Subscribe(&events, relay.connection, subject, on_message, NULL);
    if (status == NATS_OK)
        status = natsConnection_FlushTimeout(relay.connection, FLUSH_MS);
    if (status == NATS_OK)
        relay_return(msgid, mw_bool(true));
    else
        relay_fail(msgid, MW_UNAVAILABLE, false, natsStatus_GetText(status));
    free(subject);
}

/* The commands send requests, and no notification but pool.cancel. */
static void take_message(msgpack_object_array parts)
{
    if (parts.size == 3 && items_of(parts.ptr[2]).size == 1)
        relay_forget((uint64_t)integer_of(parts.ptr[2].via.array.ptr[0]));
    if (parts.size < 4)
        return;

    uint64_t msgid = (uint64_t)integer_of(parts.ptr[1]);
    char *method = must(text_of(parts.ptr[2]));
    if (strcmp(method, "event.subscribe") == 0)
        subscribe(msgid);
    else if (strcmp(method, "event.unsubscribe") == 0 || strcmp(method, "pool.cancel") == 0)
        relay_return(msgid, mw_bool(false));
    else
        relay_call(msgid, method, parts.ptr[3], parts.size > 4 ? parts.ptr[4] : mw_nil());
    free(method);
}

static bool read_messages(msgpack_unpacker *unpacker)
{
    msgpack_unpacked message = {0};
    msgpack_unpack_return verdict;

    if (!msgpack_unpacker_reserve_buffer(unpacker, READ_SIZE))
        return false;
    ssize_t size = read(STDIN_FILENO, msgpack_unpacker_buffer(unpacker), READ_SIZE);
    if (size <= 0)
        return size < 0 && errno == EINTR;
    msgpack_unpacker_buffer_consumed(unpacker, (size_t)size);
    while ((verdict = msgpack_unpacker_next(unpacker, &message)) == MSGPACK_UNPACK_SUCCESS)
        take_message(items_of(message.data));
    msgpack_unpacked_destroy(&message);
    return verdict == MSGPACK_UNPACK_CONTINUE;
}

static void serve(void)
{
    msgpack_unpacker *unpacker = must(msgpack_unpacker_new(READ_SIZE));

    for (bool goes_on = true; goes_on;) {
        bool has_input = poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, TICK_MS) > 0;

        pthread_mutex_lock(&lock);
        goes_on = !has_input || read_messages(unpacker);
        relay_tick();
        pthread_mutex_unlock(&lock);
    }
    msgpack_unpacker_free(unpacker);
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value != NULL && value[0] != '\0' ? value : NULL;
}

/* NULL, or what is missing. libnats would go on without, and be refused. */
static char *check_variables(void)
{
    static const char *const needs[][2] = {
        {"NATS_PASSWORD", "NATS_USER"},    {"NATS_NKEY", "NATS_NKEY_PUBLIC"},
        {"NATS_NKEY_PUBLIC", "NATS_NKEY"}, {"NATS_CERT", "NATS_KEY"},
        {"NATS_KEY", "NATS_CERT"},
    };

    for (size_t i = 0; i < COUNT_OF(needs); i++)
        if (variable(needs[i][0]) != NULL && variable(needs[i][1]) == NULL)
            return formatted("%s needs %s", needs[i][0], needs[i][1]);
    return NULL;
}

static natsStatus open_inbox(void)
{
    natsStatus status = natsInbox_Create(&relay.inbox);

    if (status != NATS_OK)
        return status;

    char *subject = formatted("%s.>", relay.inbox);
    status = natsConnection_Subscribe(&replies, relay.connection, subject, on_message, NULL);
    free(subject);
    return status;
}

static natsStatus open_connection(const char *url)
{
    const struct dial dial = {
        .name = "mwpool command",
        .urls = &url,
        .url_count = 1,
        .user = variable("NATS_USER"),
        .password = variable("NATS_PASSWORD"),
        .token = variable("NATS_TOKEN"),
        .credentials_file = variable("NATS_CREDS"),
        .nkey = variable("NATS_NKEY_PUBLIC"),
        .nkey_file = variable("NATS_NKEY"),
        .tls = variable("NATS_TLS") != NULL,
        .tls_ca = variable("NATS_CA"),
        .tls_certificate = variable("NATS_CERT"),
        .tls_key = variable("NATS_KEY"),
    };
    natsOptions *options = NULL;
    natsStatus status = dial_options(&dial, &options);

    if (status == NATS_OK)
        status = natsOptions_SetAllowReconnect(options, false);
    if (status == NATS_OK)
        status = natsOptions_SetSendAsap(options, true);
    if (status == NATS_OK)
        status = natsOptions_SetClosedCB(options, on_closed, NULL);
    if (status == NATS_OK)
        status = natsOptions_SetErrorHandler(options, on_error, NULL);
    if (status == NATS_OK)
        status = natsConnection_Connect(&relay.connection, options);
    if (status == NATS_OK)
        status = open_inbox();
    natsOptions_Destroy(options);
    return status;
}

int main(int argc, char **argv)
{
    char *slash = argc == 2 ? strrchr(argv[1], '/') : NULL;

    if (slash == NULL) {
        (void)fputs("mwpool-nats is run by mwpool, for --connect nats://...\n", stderr);
        return 2;
    }
    relay.prefix = slash + 1;

    const char *failure = check_variables();
    if (failure == NULL) {
        natsStatus status = open_connection(copy_bytes(argv[1], (size_t)(slash - argv[1])));

        failure = status != NATS_OK ? dial_failure(status) : NULL;
    }
    relay_write(failure, failure != NULL ? strcspn(failure, "\n") : 0, "\n", 1);
    if (failure == NULL)
        serve();
    /* libnats' threads are still running, and there is nothing to save. */
    _exit(failure == NULL ? EXIT_SUCCESS : EXIT_FAILURE);
}
