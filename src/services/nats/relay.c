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
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "services/nats/protocol.h"
#include "wire/pack.h"
#include "wire/read.h"
#include "wire/scan.h"
#include "wire/token.h"

#define TICK_NS (20 * MILLISECOND)

enum {
    READ_SIZE = 64 * 1024,
};

struct relay relay = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The lock keeps messages apart. If the command has gone, so do we. */
static void send_and_release(struct buf *out)
{
    if (out->failed || !fd_write_all(STDIN_FILENO, buf_span(out)))
        _exit(EXIT_FAILURE);
    buf_release(out);
}

void relay_answer(int64_t msgid, struct span error, struct span result)
{
    struct buf out = {0};

    message_pack_answer_head(&out, msgid, error);
    buf_append(&out, result.data, result.size);
    if (result.size == 0)
        pack_nil(&out);
    send_and_release(&out);
}

void relay_fail(int64_t msgid, enum mw_code code, bool started, const char *message)
{
    struct buf out = {0};

    message_pack_failure(&out, msgid, &(struct wire_error){code, started, span_of(message)});
    send_and_release(&out);
}

void relay_give_item(int64_t msgid, struct span item)
{
    struct buf out = {0};

    message_pack_item_head(&out, msgid);
    buf_append(&out, item.data, item.size);
    send_and_release(&out);
}

/* The command's client sorts the events by its own globs. */
void relay_take_event(natsMsg *message)
{
    const struct span json = payload_of(message);
    size_t size = 0;
    char *packed = mw_json_to_msgpack(json.data, json.size, &size, NULL);
    const struct span event = {packed, packed != NULL ? size : 0};
    struct span tag = member_value(event, "tag"), missed = member_value(event, "missed"), data;
    struct buf out = {0};
    uint64_t count = 0;

    if (token_peek(tag).type == TOKEN_STR && read_member(event, "data", &data)) {
        pack_array(&out, 3);
        pack_uint(&out, MESSAGE_NOTIFICATION);
        pack_text(&out, "event");
        pack_array(&out, 2);
        buf_append(&out, tag.data, tag.size);
        buf_append(&out, data.data, data.size);
    } else if (read_uint(&missed, &count)) {
        message_pack_notice(&out, "event.missed", count);
    }
    send_and_release(&out);
    free(packed);
}

static void subscribe(int64_t msgid)
{
    const natsStatus status = relay_hear_events();

    if (status == NATS_OK)
        relay_answer(msgid, (struct span){0}, span_of("\xc3"));
    else
        relay_fail(msgid, MW_UNAVAILABLE, false, natsStatus_GetText(status));
}

/* The commands send no notification but pool.cancel and a stream's ack. */
static void take_notification(struct message *notice)
{
    uint32_t count = 0;
    uint64_t msgid = 0, taken = 0;

    if (!read_array(&notice->params, &count) || !read_uint(&notice->params, &msgid))
        return;
    if (!span_is(notice->method, STREAM_ACK))
        relay_forget((int64_t)msgid);
    else if (read_uint(&notice->params, &taken))
        relay_ack((int64_t)msgid, taken);
}

static void take_message(struct span bytes)
{
    struct message call;
    const char *problem = message_parse(bytes, &call);

    if (problem != NULL)
        relay_fail(call.msgid, MW_BAD_REQUEST, false, problem);
    else if (call.kind != MESSAGE_REQUEST)
        take_notification(&call);
    else if (span_is(call.method, "event.subscribe"))
        subscribe(call.msgid);
    else if (span_is(call.method, "event.unsubscribe") || span_is(call.method, "pool.cancel"))
        relay_answer(call.msgid, (struct span){0}, span_of("\xc2"));
    else
        relay_call(&call);
}

/* False at the end. The command's own max_message bounds a message. */
static bool read_messages(void)
{
    static struct buf input;
    static struct scanner scanner;
    char *space = buf_reserve(&input, READ_SIZE);
    const ssize_t size = space != NULL ? read(STDIN_FILENO, space, READ_SIZE) : 0;
    enum scan_result result;

    if (size <= 0)
        return size < 0 && errno == EINTR;
    buf_commit(&input, (size_t)size);
    while ((result = scan_next(&scanner, buf_span(&input), UINT32_MAX)) == SCAN_DONE) {
        take_message((struct span){input.data, scanner.offset});
        buf_consume(&input, scanner.offset);
        scan_reset(&scanner);
    }
    return result == SCAN_MORE;
}

static void serve(void)
{
    for (bool goes_on = true; goes_on;) {
        const bool has_input = fd_wait(STDIN_FILENO, POLLIN, clock_now_ns() + TICK_NS);

        pthread_mutex_lock(&relay.lock);
        goes_on = !has_input || read_messages();
        relay_tick();
        pthread_mutex_unlock(&relay.lock);
        relay_tend_connection();
    }
}

int main(int argc, char **argv)
{
    char *slash = argc == 2 ? strrchr(argv[1], '/') : NULL;

    if (slash == NULL) {
        (void)fputs("mwpool-nats is run by mwpool, for --connect nats://...\n", stderr);
        return 2;
    }
    relay.prefix = slash + 1;
    (void)signal(SIGINT, SIG_IGN); /* after Ctrl-C the command may have a cancel for us to send */

    const char *failure = relay_connect((struct span){argv[1], (size_t)(slash - argv[1])});
    const char *greeting = failure != NULL ? failure : "";
    if (dprintf(STDIN_FILENO, "%.*s\n", (int)strcspn(greeting, "\n"), greeting) > 0 &&
        failure == NULL)
        serve();
    /* libnats' threads are still running, and there is nothing to save. */
    _exit(failure == NULL ? EXIT_SUCCESS : EXIT_FAILURE);
}
