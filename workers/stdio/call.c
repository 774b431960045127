/* call.c: speak JSON-RPC 2.0 for one request at a time. Runs in a worker. */
#include "call.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "wire/json_stream.h"
#include "wire/read.h"

/* Ids have nine digits and a random start, so that no line of a JSON log has one by chance, and
 * they fit any language's integer. */
#define ID_MIN UINT32_C(100000000)
#define ID_COUNT UINT32_C(900000000)

#define ENVELOPE_BYTES (64 * KIB)

enum {
    PARSE_ERROR = -32700,
    INVALID_REQUEST = -32600,
    METHOD_NOT_FOUND = -32601,
    INVALID_PARAMS = -32602,
};

static bool refuse(struct mw_request *request, int error, const char *why)
{
    char *message = xasprintf("the arguments cannot be sent as JSON: the value %s",
                              error == ERANGE ? why : "does not fit in memory");

    MW_FAIL(request, .code = error == ERANGE ? MW_BAD_REQUEST : MW_TOO_LARGE, .not_started = true,
            .message = message);
    free(message);
    return false;
}

bool call_begin(struct call *call, struct mw_request *request, const char *method, struct buf *out)
{
    struct json_writer writer = {.flags = MW_JSON_COMPACT};
    const size_t start = out->size;

    call->id = ID_MIN + (call->id == 0 ? arc4random() : call->id - ID_MIN + 1) % ID_COUNT;
    writer.rest.data = mw_params_bytes(request, &writer.rest.size);
    buf_printf(out, "{\"jsonrpc\":\"2.0\",\"id\":%" PRIu32 ",\"method\":", call->id);
    text_quote(out, span_of(method));
    buf_printf(out, ",\"params\":");

    const int error = json_writer_next(&writer, out, SIZE_MAX);
    buf_append(out, "}\n", 2);
    if (error != 0 || out->failed) {
        out->failed = false;
        buf_truncate(out, start);
        return refuse(request, error, writer.why);
    }
    call->request = request;
    call->is_open = true;
    call->is_heard = call->is_stream = call->is_stopped = call->saw_near_miss = false;
    call->item_ns = 0;
    return true;
}

void call_cancel(struct call *call, struct buf *out)
{
    if (!call->is_stream)
        return;
    buf_printf(out, "{\"jsonrpc\":\"2.0\",\"method\":\"stream.cancel\",\"params\":[%" PRIu32 "]}\n",
               call->id);
    call->owes_no_answer = true;
}

static bool is_present(struct span value)
{
    return value.size > 0 && !read_nil(&value);
}

static bool is_ours(const struct call *call, struct span id)
{
    double number = 0;

    return read_number(&id, &number) && number == call->id;
}

static msgpack_object as_object(struct span value)
{
    return is_present(value) ? mw_encoded(value.data, value.size) : mw_nil();
}

static bool is_status(double number)
{
    return number >= 400 && number <= 599 && number == (unsigned)number;
}

static unsigned status_of(struct span error)
{
    const double code = member_number(error, "code");
    const double status = member_number(error, "status");

    if (is_status(status) || is_status(code))
        return (unsigned)(is_status(status) ? status : code);
    return code == INVALID_PARAMS ? 400 : code == METHOD_NOT_FOUND ? 501 : 0;
}

/* A string as it is, and any other value as JSON. The caller frees it. NULL if there is none. */
static char *text_of(struct span value)
{
    struct span text;

    if (!is_present(value))
        return NULL;
    return read_str(&value, &text) ? xmemdup(text.data, text.size)
                                   : mw_json_from_msgpack(value.data, value.size, 0);
}

/* An error that is no proper object is its own message. */
static void fail(struct mw_request *request, struct span error)
{
    const struct span words = member_value(error, "message");
    char *message = text_of(is_present(words) ? words : error);
    char *type = text_of(member_value(error, "code"));

    MW_FAIL(request, .message = message, .type = type, .status = status_of(error),
            .data = as_object(member_value(error, "data")));
    free(type);
    free(message);
}

/* A server gives no id for a request that it could not read. */
static bool is_unread_request(const struct call *call, struct span message)
{
    const double code = member_number(member_value(message, "error"), "code");

    return !is_present(member_value(message, "id")) && !call->owes_no_answer && !call->is_heard &&
           (code == PARSE_ERROR || code == INVALID_REQUEST);
}

static void close_call(struct call *call)
{
    call->request = NULL;
    call->is_open = false;
    call->has_answered = true;
    call->owes_no_answer &= call->is_stopped;
}

static bool take_answer(struct call *call, struct span message)
{
    const struct span error = member_value(message, "error");
    const struct span result = member_value(message, "result");

    /* JavaScript leaves out a result that is undefined. */
    if (error.size == 0 && result.size == 0 && member_value(message, "jsonrpc").size == 0)
        return false;
    if (is_unread_request(call, message)) {
        call->is_out_of_step = true; /* more such errors may follow, and would fit any request */
    } else if (!is_ours(call, member_value(message, "id"))) {
        call->saw_near_miss = true;
        return false;
    }
    if (call->request != NULL && is_present(error))
        fail(call->request, error);
    else if (call->request != NULL)
        mw_return(call->request, as_object(result));
    close_call(call);
    return true;
}

/* For a notification that cannot be followed. What the program sends for this request from now on
 * is dropped, since a stream with a gap must not look whole. */
static void break_off(struct call *call, enum mw_code code, const char *what, const char *why)
{
    char *message = xasprintf("the program's %s cannot be used: %s", what, why);

    if (call->request != NULL)
        MW_FAIL(call->request, .code = code, .type = code == MW_HANDLER ? "bad_result" : NULL,
                .message = message);
    free(message);
    call->request = NULL;
    call->is_heard = call->is_stopped = true;
}

/* Each of these has the parameters that follow the id. */
static void take_start(struct call *call, struct span rest UNUSED)
{
    (void)mw_has_room(call->request); /* to ask marks it as a stream */
    call->is_stream = true;
}

static void take_item(struct call *call, struct span rest)
{
    struct span item;

    call->is_stream = true;
    if (!read_value(&rest, &item) || rest.size > 0) {
        break_off(call, MW_HANDLER, "stream.item", "its params must be [id, item]");
    } else if (mw_yield(call->request, as_object(item)) != MW_OK) {
        call->is_stopped = true;
        if (mw_info(call->request) == NULL)
            call->request = NULL;
    }
    call->item_ns = clock_now_ns();
}

static void take_progress(struct call *call, struct span rest)
{
    struct span data = {0};

    (void)read_value(&rest, &data); /* it may have none */
    (void)mw_progress(call->request, as_object(data));
}

static void take_member_error(struct call *call, struct span rest)
{
    uint64_t index = 0;
    struct span error;

    if (!read_uint(&rest, &index) || !read_value(&rest, &error) ||
        index >= mw_batch_size(call->request)) {
        break_off(call, MW_HANDLER, "batch.error",
                  "its params must be [id, index, error], with an index within the batch");
        return;
    }

    struct mw_request *member = mw_batch_member(call->request, (size_t)index);
    if (member != NULL)
        fail(member, error);
}

static const struct {
    const char *name;
    void (*take)(struct call *call, struct span rest);
} notifications[] = {
    {"stream.start", take_start},
    {"stream.item", take_item},
    {"batch.error", take_member_error},
    {"call.progress", take_progress},
};

static bool take_notification(struct call *call, struct span message, struct span method)
{
    struct span params = items_of(member_value(message, "params"));
    struct span id;

    if (!read_value(&params, &id) || !is_ours(call, id))
        return false;
    for (size_t i = 0; i < COUNT_OF(notifications); i++) {
        if (!span_is(method, notifications[i].name))
            continue;
        call->is_heard = true;
        if (!call->is_stopped)
            notifications[i].take(call, params);
        return true;
    }
    return false;
}

static bool holds(struct span text, const char *word)
{
    return memmem(text.data, text.size, word, strlen(word)) != NULL;
}

static bool holds_id(const struct call *call, struct span text)
{
    char digits[16];

    (void)snprintf(digits, sizeof(digits), "%" PRIu32, call->id);
    return holds(text, digits);
}

/* An object that cannot be read, as when it has a NaN in it, is known by its words. Otherwise its
 * request would wait in vain. */
static bool take_unreadable(struct call *call, struct span text, enum mw_code code, const char *why)
{
    if (!holds_id(call, text))
        return false;
    if (holds(text, "\"stream.item\"") || holds(text, "\"batch.error\"")) {
        call->is_stream |= holds(text, "\"stream.item\"");
        break_off(call, code, "notification", why);
    } else if (holds(text, "\"result\"") || holds(text, "\"error\"")) {
        break_off(call, code, "answer", why);
        close_call(call);
    } else {
        return false;
    }
    return true;
}

static bool take_object(struct call *call, const struct line *line)
{
    const size_t limit = (size_t)mw_setting("max_message").via.u64 + ENVELOPE_BYTES;
    struct json_reader *reader = xcheck(json_reader_create(limit));
    struct buf packed = {0};
    int error = line->is_cut ? EMSGSIZE : json_reader_feed(reader, line->text);
    bool taken;

    if (error == 0)
        error = json_reader_finish(reader, &packed);

    const struct span message = buf_span(&packed);
    if (error != 0 && line->is_unfinished) /* it died as it wrote, and that is what to report */
        taken = false;
    else if (error == EMSGSIZE || error == ENOMEM)
        taken = take_unreadable(call, line->text, MW_TOO_LARGE, "it is larger than max_message");
    else if (error != 0)
        taken = take_unreadable(call, line->text, MW_HANDLER, json_reader_error(reader));
    else if (member_text(message, "method").size > 0 && member_value(message, "result").size == 0 &&
             member_value(message, "error").size == 0)
        taken = take_notification(call, message, member_text(message, "method"));
    else
        taken = take_answer(call, message);
    json_reader_destroy(&reader);
    buf_release(&packed);
    return taken;
}

bool call_take(struct call *call, const struct line *line)
{
    if (!call->is_open)
        return false;
    if (line->is_object && take_object(call, line))
        return true;
    call->saw_near_miss |= holds_id(call, line->text);
    return false;
}
