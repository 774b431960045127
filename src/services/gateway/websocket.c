/* websocket.c: turn a socket's frames into messages, and back. Runs in the gateway. It stands on
 * wslay's frames and not its events, which take a frame's whole stated size before any has come,
 * cannot pause between messages, and refuse the close codes from 1012 on. */
#include "services/gateway/websocket.h"

#include <wslay/wslay.h>

#include "base/text.h"
#include "services/gateway/settings.h"

#define QUIET_NS (20 * SECOND) /* before a ping; well within a proxy's usual minute */
#define CLOSE_PATIENCE_NS (2 * SECOND)
#define PONG_ROOM_BYTES (64 * KIB)
#define PARSER_BYTES (5 * KIB)

enum {
    CODE_BYTES = 2,
    REASON_BYTES_MAX = 123,
    CHARACTER_BYTES_MAX = 4,
};

static size_t open_count;

size_t websockets_count(void)
{
    return open_count;
}

/* Those that IANA has registered for frames, and the range for libraries and applications. */
static bool code_is_valid(unsigned code)
{
    return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
           (code >= 3000 && code <= 4999);
}

/* ---- Sending ---- */

static ssize_t append_output(const uint8_t *data, size_t size, int flags UNUSED, void *context)
{
    output_append(*(struct output **)context, (struct span){(const char *)data, size});
    return (ssize_t)size;
}

/* Each frame is taken whole, so one writer serves every socket. */
static void send_frame(struct websocket *socket, uint8_t opcode, struct span payload)
{
    static const struct wslay_frame_callbacks callbacks = {.send_callback = append_output};
    static wslay_frame_context_ptr writer;
    static struct output *output;
    struct wslay_frame_iocb frame = {
        .fin = 1,
        .opcode = opcode,
        .payload_length = payload.size,
        .data = (const uint8_t *)payload.data,
        .data_length = payload.size,
    };

    output = &socket->client->output;
    if ((writer == NULL && wslay_frame_context_init(&writer, &callbacks, (void *)&output) != 0) ||
        wslay_frame_send(writer, &frame) < 0)
        output->tail.failed = true;
    client_wake(socket->client);
}

void websocket_send(struct websocket *socket, bool is_text, struct span bytes)
{
    if (socket->state == WEBSOCKET_OPEN)
        send_frame(socket, is_text ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME, bytes);
}

/* A peer that pings and does not read is owed only the last, as RFC 6455 allows. */
static void send_pong(struct websocket *socket)
{
    if (!socket->owes_pong || output_size(&socket->client->output) >= PONG_ROOM_BYTES)
        return;
    send_frame(socket, WSLAY_PONG, buf_span(&socket->pong));
    buf_release(&socket->pong);
    socket->owes_pong = false;
}

static void send_close(struct websocket *socket, unsigned code, struct span reason)
{
    char payload[CODE_BYTES + REASON_BYTES_MAX] = {(char)(code >> 8), (char)code};

    reason.size = text_utf8_size((struct span){reason.data, MIN(reason.size, REASON_BYTES_MAX)});
    if (reason.size > 0)
        memcpy(payload + CODE_BYTES, reason.data, reason.size);
    send_frame(socket, WSLAY_CONNECTION_CLOSE,
               (struct span){payload, code == WEBSOCKET_NO_CODE ? 0 : CODE_BYTES + reason.size});
    socket->owes_pong = false;
}

static int64_t close_patience_ns(void)
{
    return MIN(CLOSE_PATIENCE_NS, settings.send_timeout_ns);
}

void websocket_close(struct websocket *socket, unsigned code, struct span reason)
{
    const bool is_valid = code_is_valid(code) || code == WEBSOCKET_NO_CODE;

    if (socket->state != WEBSOCKET_OPEN)
        return;
    send_close(socket, is_valid ? code : WEBSOCKET_SERVER_ERROR, reason);
    socket->state = WEBSOCKET_CLOSING;
    socket->due_ns = clients_now_ns() + close_patience_ns();
}

/* Answers the peer's close, or fails the connection. Nothing more is read. */
static void end(struct websocket *socket, unsigned code, struct span reason)
{
    const bool was_open = socket->state == WEBSOCKET_OPEN;

    socket->state = WEBSOCKET_CLOSED;
    if (was_open && code != WEBSOCKET_NO_CLOSE)
        send_close(socket, code, reason);
    if (was_open)
        socket->ops->end(socket, code, reason);
}

static void fail(struct websocket *socket, unsigned code, const char *why)
{
    end(socket, code, span_of(why));
}

/* ---- Receiving ---- */

static void take_close(struct websocket *socket, struct span payload)
{
    if (payload.size == 0) {
        end(socket, WEBSOCKET_NO_CODE, span_of(""));
        return;
    }

    const unsigned char *bytes = (const unsigned char *)payload.data;
    const unsigned code = payload.size >= CODE_BYTES ? (unsigned)bytes[0] << 8 | bytes[1] : 0;
    if (!code_is_valid(code))
        fail(socket, WEBSOCKET_PROTOCOL_ERROR, "a close frame has no valid code");
    else if (!text_is_utf8(span_after(payload, CODE_BYTES)))
        fail(socket, WEBSOCKET_BAD_TEXT, "a close frame's reason is not UTF-8");
    else
        end(socket, code, span_after(payload, CODE_BYTES));
}

static void take_control(struct websocket *socket, uint8_t opcode, struct span part)
{
    buf_append(&socket->control, part.data, part.size);
    if (socket->frame_left > 0)
        return;
    if (socket->control.failed) {
        fail(socket, WEBSOCKET_TRY_LATER, "the server is out of memory");
    } else if (opcode == WSLAY_CONNECTION_CLOSE) {
        take_close(socket, buf_span(&socket->control));
    } else if (opcode == WSLAY_PING && socket->state == WEBSOCKET_OPEN) {
        buf_release(&socket->pong);
        socket->pong = socket->control;
        socket->control = (struct buf){0};
        socket->owes_pong = true;
        send_pong(socket);
    }
    buf_release(&socket->control);
}

/* As it comes, so that a large message is no long turn. A character may be split between parts. */
static bool check_text(struct websocket *socket, struct span text, bool is_whole)
{
    if (text.size > 0)
        socket->checked_size += text_utf8_size(span_after(text, socket->checked_size));
    return text.size - socket->checked_size < (is_whole ? 1 : CHARACTER_BYTES_MAX);
}

/* A message that comes in one part is not copied. */
static void take_data(struct websocket *socket, struct span part, bool is_last)
{
    const bool is_text = socket->opcode == WSLAY_TEXT_FRAME;
    struct span bytes = part;

    if (!is_last || socket->message.size > 0) {
        buf_append(&socket->message, part.data, part.size);
        bytes = buf_span(&socket->message);
    }
    if (socket->message.failed)
        fail(socket, WEBSOCKET_TRY_LATER, "the server is out of memory");
    else if (is_text && !check_text(socket, bytes, is_last))
        fail(socket, WEBSOCKET_BAD_TEXT, "a text message is not UTF-8");
    else if (is_last)
        socket->ops->message(socket, is_text, bytes);
    if (!is_last)
        return;
    buf_release(&socket->message);
    socket->checked_size = 0;
    socket->opcode = 0;
}

/* NULL, or the rule that it breaks. wslay has checked its length, and a control frame's `fin`. */
static const char *fault_of(const struct websocket *socket, const struct wslay_frame_iocb *frame)
{
    if (!frame->mask)
        return "a client's frames must be masked";
    if (frame->rsv != 0)
        return "a reserved bit is set, and no extension was agreed";
    switch (frame->opcode) {
    case WSLAY_CONTINUATION_FRAME:
        return socket->opcode != 0 ? NULL : "a continuation frame continues nothing";
    case WSLAY_TEXT_FRAME:
    case WSLAY_BINARY_FRAME:
        return socket->opcode == 0 ? NULL : "a message began inside another";
    case WSLAY_CONNECTION_CLOSE:
    case WSLAY_PING:
    case WSLAY_PONG:
        return NULL;
    default:
        return "a frame has an unknown opcode";
    }
}

/* False if it has failed the connection. */
static bool begin_frame(struct websocket *socket, const struct wslay_frame_iocb *frame)
{
    const char *fault = fault_of(socket, frame);
    const bool is_data = !wslay_is_ctrl_frame(frame->opcode);

    if (fault != NULL)
        fail(socket, WEBSOCKET_PROTOCOL_ERROR, fault);
    else if (is_data && frame->payload_length > socket->message_max - socket->message.size)
        fail(socket, WEBSOCKET_TOO_BIG, "a message is larger than max_websocket_message");
    else if (is_data && socket->opcode == 0)
        socket->opcode = frame->opcode;
    socket->frame_left = frame->payload_length;
    return socket->state != WEBSOCKET_CLOSED;
}

/* With its mask. wslay accepts only the shortest way to write a length. */
static uint64_t frame_size(uint64_t payload_size)
{
    return payload_size + (payload_size < 126 ? 6 : payload_size <= UINT16_MAX ? 8 : 14);
}

static void take_part(struct websocket *socket, const struct wslay_frame_iocb *frame)
{
    const struct span part = {(const char *)frame->data, frame->data_length};

    if (socket->frame_left == 0 && !begin_frame(socket, frame))
        return;
    socket->frame_left -= part.size;
    if (socket->frame_left == 0)
        socket->unparsed -= frame_size(frame->payload_length);

    const bool is_last = frame->fin && socket->frame_left == 0;
    if (wslay_is_ctrl_frame(frame->opcode))
        take_control(socket, frame->opcode, part);
    else if (socket->state == WEBSOCKET_OPEN)
        take_data(socket, part, is_last);
    else if (is_last)
        socket->opcode = 0;
}

static ssize_t copy_input(uint8_t *data, size_t capacity, int flags UNUSED, void *context)
{
    struct websocket *socket = context;
    const size_t size = MIN(capacity, socket->input->size);

    if (size == 0)
        return 0;
    memcpy(data, socket->input->data, size);
    *socket->input = span_after(*socket->input, size);
    socket->unparsed += size;
    return (ssize_t)size;
}

/* False if it needs more input. */
static bool parse(struct websocket *socket)
{
    static const struct wslay_frame_callbacks callbacks = {.recv_callback = copy_input};
    struct wslay_frame_iocb frame;

    if (socket->unparsed == 0 && socket->input->size == 0)
        return false;
    if (socket->parser == NULL &&
        wslay_frame_context_init(&socket->parser, &callbacks, socket) != 0) {
        fail(socket, WEBSOCKET_TRY_LATER, "the server is out of memory");
        return true;
    }

    const ssize_t outcome = wslay_frame_recv(socket->parser, &frame);
    if (outcome >= 0)
        take_part(socket, &frame);
    else if (outcome != WSLAY_ERR_WANT_READ)
        fail(socket, WEBSOCKET_PROTOCOL_ERROR, "a frame's length or fragmentation is not allowed");
    return outcome != WSLAY_ERR_WANT_READ;
}

static void drop_parser(struct websocket *socket)
{
    wslay_frame_context_free(socket->parser);
    socket->parser = NULL;
}

static void expect_silence(struct websocket *socket)
{
    socket->is_pinged = false;
    socket->due_ns = clients_now_ns() + MIN(QUIET_NS, settings.send_timeout_ns);
}

static bool is_listening(const struct websocket *socket)
{
    return socket->state == WEBSOCKET_OPEN ? !socket->is_paused
                                           : socket->state == WEBSOCKET_CLOSING;
}

void websocket_receive(struct websocket *socket, struct span *input)
{
    const size_t size_before = input->size;
    bool has_more = true;

    socket->input = input;
    while (has_more && is_listening(socket))
        has_more = parse(socket);
    socket->input = NULL;
    if (socket->state == WEBSOCKET_OPEN && input->size < size_before)
        expect_silence(socket);
    if (!has_more && socket->client->input_ended)
        fail(socket, WEBSOCKET_NO_CLOSE, "");
    if (socket->unparsed == 0)
        drop_parser(socket);
}

size_t websocket_held(const struct websocket *socket)
{
    return socket->message.size + (socket->parser != NULL ? PARSER_BYTES : 0);
}

/* ---- Time ---- */

/* While it is paused no pong can be heard, but the pings still show a peer that has gone. */
static void take_deadline(struct websocket *socket)
{
    if (socket->state == WEBSOCKET_CLOSING || (socket->is_pinged && !socket->is_paused)) {
        fail(socket, WEBSOCKET_SERVER_ERROR, "no pong came within send_timeout");
        return;
    }
    send_frame(socket, WSLAY_PING, span_of(""));
    socket->is_pinged = true;
    socket->due_ns = clients_now_ns() + settings.send_timeout_ns;
}

/* A peer cannot answer what it has yet to be sent. One that reads nothing is client.c's to close.
 */
int64_t websocket_tend(struct websocket *socket)
{
    const int64_t now_ns = clients_now_ns();
    const bool is_open = socket->state == WEBSOCKET_OPEN;

    if (socket->state == WEBSOCKET_CLOSED)
        return NEVER;
    if (output_size(&socket->client->output) > 0)
        socket->due_ns = now_ns + (is_open ? settings.send_timeout_ns : close_patience_ns());
    else if (now_ns >= socket->due_ns)
        take_deadline(socket);
    send_pong(socket);
    return socket->due_ns;
}

void websocket_open(struct websocket *socket, struct client *client,
                    const struct websocket_ops *ops, size_t message_max)
{
    *socket = (struct websocket){.client = client, .ops = ops, .message_max = message_max};
    open_count++;
    transport_limit_unsent(&client->transport);
    expect_silence(socket);
    client_wake(client); /* for what came behind the handshake */
}

void websocket_release(struct websocket *socket)
{
    open_count--;
    drop_parser(socket);
    buf_release(&socket->message);
    buf_release(&socket->control);
    buf_release(&socket->pong);
}
