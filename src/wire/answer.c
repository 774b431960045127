/* answer.c: answers and events as users hold them. Runs in libmwpool and in workers.
 *
 * A handler module that links libmwpool has this code twice in its process, and the dynamic linker
 * may give one copy an object made by the other. So an object says all about itself (nothing is
 * recognised by its address), and members are only ever added at the end of a struct. */
#include "wire/answer.h"

#include <stdlib.h>

#include "wire/message.h"
#include "wire/read.h"

/* An encoded value, decoded when somebody first asks. */
struct value {
    struct span bytes;
    msgpack_zone *zone;
    msgpack_object object;
    bool decoded;
};

/* The bytes and texts follow the struct, in the same allocation. */
struct mw_answer {
    enum mw_code code;
    bool started;
    bool constant;
    unsigned attempts;
    struct span error;
    struct value result;
    struct value data;
    const char *message;
    const char *request;
    const char *incident;
    const char *type;
    const char *traceback;
    unsigned status;
    bool is_item;
};

struct mw_event {
    uint64_t missed;
    const char *tag;
    struct value data;
};

static const char no_memory_map[] = "\x83\xa4"
                                    "code\xaaoverloaded\xa7message\xb8the caller has no memory"
                                    "\xa7started\xc3";

static struct mw_answer no_memory = {
    .code = MW_OVERLOADED,
    .started = true,
    .constant = true,
    .error = {no_memory_map, sizeof no_memory_map - 1},
    .message = "the caller has no memory",
};

static const msgpack_object *value_decode(const struct value *lazy)
{
    struct value *value = (struct value *)lazy; /* a cache; the object on the heap is not const */

    if (value->bytes.size == 0)
        return NULL;
    if (!value->decoded) {
        msgpack_unpacked unpacked;

        msgpack_unpacked_init(&unpacked);
        value->decoded = msgpack_unpack_next(&unpacked, value->bytes.data, value->bytes.size,
                                             NULL) == MSGPACK_UNPACK_SUCCESS;
        value->object = unpacked.data;
        if (value->decoded)
            value->zone = msgpack_unpacked_release_zone(&unpacked);
        msgpack_unpacked_destroy(&unpacked);
    }
    return value->decoded ? &value->object : NULL;
}

static void value_release(struct value *value)
{
    if (value->zone != NULL)
        msgpack_zone_free(value->zone);
}

static const void *bytes_of(struct span bytes, size_t *size)
{
    *size = bytes.size;
    return bytes.size > 0 ? bytes.data : NULL;
}

/* Copies `bytes` and a NUL to *tail, and moves that past them. */
static struct span keep(char **tail, struct span bytes)
{
    struct span kept = {*tail, bytes.size};

    if (bytes.size > 0)
        memcpy(*tail, bytes.data, bytes.size);
    (*tail)[bytes.size] = '\0';
    *tail += bytes.size + 1;
    return kept;
}

static const char *keep_member(char **tail, struct span map, const char *key)
{
    struct span member = member_value(map, key);
    struct span text;

    return read_str(&member, &text) ? keep(tail, text).data : NULL;
}

static struct mw_answer *create_success(struct span result)
{
    struct mw_answer *answer = malloc(sizeof *answer + result.size + 1);

    if (answer == NULL)
        return &no_memory;
    char *tail = (char *)(answer + 1);
    *answer = (struct mw_answer){.started = true, .message = ""};
    answer->result.bytes = keep(&tail, result);
    return answer;
}

static struct mw_answer *create_from_map(struct span map)
{
    /* Each text is shorter, with its NUL, than it was encoded; so all fit in a second map. */
    struct mw_answer *answer = malloc(sizeof *answer + 2 * map.size + 1);
    struct span started = member_value(map, "started");

    if (answer == NULL)
        return &no_memory;
    char *tail = (char *)(answer + 1);
    *answer = (struct mw_answer){.started = true};
    answer->error = keep(&tail, map);
    if (!error_code_named(member_text(map, "code"), &answer->code) || answer->code == MW_OK)
        answer->code = MW_HANDLER;
    (void)read_bool(&started, &answer->started);
    answer->attempts = (unsigned)MIN(member_uint(map, "attempts"), UINT32_MAX);
    if (error_status_is_valid(member_uint(map, "status")))
        answer->status = (unsigned)member_uint(map, "status");
    answer->data.bytes = member_value(answer->error, "data");
    answer->request = keep_member(&tail, map, "request");
    answer->incident = keep_member(&tail, map, "incident");
    answer->type = keep_member(&tail, map, "type");
    answer->traceback = keep_member(&tail, map, "traceback");
    answer->message = keep_member(&tail, map, "message");
    if (answer->message == NULL)
        answer->message = "the error has no message";
    return answer;
}

static struct mw_answer *create_from_error(const struct wire_error *error)
{
    struct buf map = {0};

    error_pack(&map, error);
    struct mw_answer *answer = map.failed ? &no_memory : create_from_map(buf_span(&map));
    buf_release(&map);
    return answer;
}

/* From a listener with `errors: text`, which does not say whether the handler ran. */
static struct mw_answer *create_from_text(struct span text)
{
    struct wire_error error = {.code = MW_HANDLER, .started = true, .message = text};
    const char *colon = memmem(text.data, text.size, ": ", 2);

    if (colon != NULL) {
        struct span name = {text.data, (size_t)(colon - text.data)};

        if (error_code_named(name, &error.code))
            error.message = (struct span){colon + 2, text.size - name.size - 2};
    }
    return create_from_error(&error);
}

struct mw_answer *answer_create(struct span error, struct span result)
{
    struct span rest = error;
    struct span text;

    if (error.size == 0)
        return create_success(result);
    return read_str(&rest, &text) ? create_from_text(text) : create_from_map(error);
}

struct mw_answer *answer_create_item(struct span item)
{
    struct mw_answer *answer = create_success(item);

    if (!answer->constant)
        answer->is_item = true;
    return answer;
}

struct mw_answer *answer_failure(enum mw_code code, bool started, const char *format, ...)
{
    struct buf text = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&text, format, args);
    va_end(args);

    struct wire_error error = {.code = code, .started = started, .message = buf_span(&text)};
    struct mw_answer *answer = create_from_error(&error);
    buf_release(&text);
    return answer;
}

enum mw_code mw_answer_code(const struct mw_answer *answer)
{
    return answer->code;
}

bool mw_answer_started(const struct mw_answer *answer)
{
    return answer->started;
}

bool mw_answer_is_item(const struct mw_answer *answer)
{
    return answer->is_item;
}

const msgpack_object *mw_answer_result(const struct mw_answer *answer)
{
    return value_decode(&answer->result);
}

struct span answer_result_span(const struct mw_answer *answer)
{
    return answer->result.bytes;
}

struct span answer_error_span(const struct mw_answer *answer)
{
    return answer->error;
}

const void *mw_answer_result_bytes(const struct mw_answer *answer, size_t *size)
{
    return bytes_of(answer->result.bytes, size);
}

const void *mw_answer_error_bytes(const struct mw_answer *answer, size_t *size)
{
    return bytes_of(answer->error, size);
}

const char *mw_answer_message(const struct mw_answer *answer)
{
    return answer->message;
}

const char *mw_answer_request(const struct mw_answer *answer)
{
    return answer->request;
}

const char *mw_answer_incident(const struct mw_answer *answer)
{
    return answer->incident;
}

const char *mw_answer_type(const struct mw_answer *answer)
{
    return answer->type;
}

const char *mw_answer_traceback(const struct mw_answer *answer)
{
    return answer->traceback;
}

const msgpack_object *mw_answer_data(const struct mw_answer *answer)
{
    return value_decode(&answer->data);
}

unsigned mw_answer_attempts(const struct mw_answer *answer)
{
    return answer->attempts;
}

unsigned mw_answer_status(const struct mw_answer *answer)
{
    return answer->status;
}

struct mw_answer *mw_answer_copy(const struct mw_answer *answer)
{
    return answer->is_item ? answer_create_item(answer->result.bytes)
                           : answer_create(answer->error, answer->result.bytes);
}

void mw_answer_free(struct mw_answer *answer)
{
    if (answer == NULL || answer->constant)
        return;
    value_release(&answer->result);
    value_release(&answer->data);
    free(answer);
}

struct mw_event *event_create(struct span tag, struct span data)
{
    struct mw_event *event = malloc(sizeof *event + tag.size + data.size + 2);

    if (event == NULL)
        return NULL;
    char *tail = (char *)(event + 1);
    *event = (struct mw_event){.tag = keep(&tail, tag).data};
    event->data.bytes = keep(&tail, data);
    return event;
}

struct mw_event *event_create_gap(uint64_t missed)
{
    struct mw_event *event = event_create(span_of(""), span_of("\xc0"));

    if (event != NULL)
        event->missed = missed;
    return event;
}

uint64_t mw_event_missed(const struct mw_event *event)
{
    return event->missed;
}

const char *mw_event_tag(const struct mw_event *event)
{
    return event->tag;
}

const msgpack_object *mw_event_data(const struct mw_event *event)
{
    return value_decode(&event->data);
}

struct span event_data_span(const struct mw_event *event)
{
    return event->data.bytes;
}

const void *mw_event_data_bytes(const struct mw_event *event, size_t *size)
{
    return bytes_of(event->data.bytes, size);
}

struct mw_event *mw_event_copy(const struct mw_event *event)
{
    return event->missed > 0 ? event_create_gap(event->missed)
                             : event_create(span_of(event->tag), event->data.bytes);
}

void mw_event_free(struct mw_event *event)
{
    if (event == NULL)
        return;
    value_release(&event->data);
    free(event);
}
