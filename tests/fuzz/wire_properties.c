/* wire_properties.c: compare the scanner with msgpack-c and with itself, and round-trip messages.
 */
#include "wire_properties.h"

#include <errno.h>
#include <mwpool/json.h>
#include <stdlib.h>

#include "wire/message.h"
#include "wire/plain.h"
#include "wire/read.h"
#include "wire/scan.h"
#include "wire/typed.h"
#include "wire/web.h"

/* msgpack-c allocates what a count claims, so it sees only what fits in this. */
#define LIMIT (64 * KIB)

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return #condition;                                                                     \
    } while (0)

static enum scan_result scan_bytewise(struct scanner *scanner, struct span input)
{
    enum scan_result result = SCAN_MORE;

    for (size_t size = 0; size <= input.size && result == SCAN_MORE; size++)
        result = scan_next(scanner, (struct span){input.data, size}, LIMIT);
    return result;
}

static unsigned depth_of(const msgpack_object *object)
{
    unsigned deepest = 0;

    if (object->type != MSGPACK_OBJECT_ARRAY && object->type != MSGPACK_OBJECT_MAP)
        return 0;
    for (uint32_t i = 0; i < object->via.array.size; i++) {
        bool map = object->type == MSGPACK_OBJECT_MAP;
        unsigned first = depth_of(map ? &object->via.map.ptr[i].key : &object->via.array.ptr[i]);
        unsigned second = map ? depth_of(&object->via.map.ptr[i].val) : 0;

        deepest = MAX(deepest, MAX(first, second));
    }
    return deepest + 1;
}

/* msgpack-c adds the type's byte to an extension's length in 32 bits, and so takes the start of the
 * longest one for a whole value. The scanner is right to wait, and refuses it at the next byte. */
static bool ends_in_longest_extension(struct span input)
{
    const struct span head = span_of("\xc9\xff\xff\xff\xff");

    return input.size >= head.size &&
           span_equal((struct span){input.data + input.size - head.size, head.size}, head);
}

static const char *compare_with_library(struct span input, enum scan_result result, size_t end)
{
    msgpack_unpacked unpacked;
    size_t offset = 0;

    /* Past the thirtieth container the scanner has checked no count, so the library must not look.
     */
    if (result == SCAN_TOO_LARGE || result == SCAN_TOO_DEEP)
        return NULL;
    if (result == SCAN_MORE && ends_in_longest_extension(input))
        return NULL;
    msgpack_unpacked_init(&unpacked);
    msgpack_unpack_return verdict = msgpack_unpack_next(&unpacked, input.data, input.size, &offset);
    unsigned depth = verdict == MSGPACK_UNPACK_SUCCESS ? depth_of(&unpacked.data) : 0;
    msgpack_unpacked_destroy(&unpacked);

    REQUIRE((result == SCAN_MORE) == (verdict == MSGPACK_UNPACK_CONTINUE));
    REQUIRE((result == SCAN_MALFORMED) == (verdict == MSGPACK_UNPACK_PARSE_ERROR));
    if (result != SCAN_DONE)
        return NULL;
    REQUIRE(verdict == MSGPACK_UNPACK_SUCCESS && offset == end && depth <= SCAN_DEPTH_MAX);
    REQUIRE(scan_whole((struct span){input.data, end}, SCAN_DEPTH_MAX - depth) == SCAN_DONE);
    REQUIRE(depth == 0 || scan_whole(input, SCAN_DEPTH_MAX - depth + 1) == SCAN_TOO_DEEP);
    return NULL;
}

static const char *compare_messages(const struct message *first, struct span packed)
{
    struct message again;

    REQUIRE(scan_whole(packed, 0) == SCAN_DONE && message_parse(packed, &again) == NULL);
    REQUIRE(again.kind == first->kind && again.msgid == first->msgid);
    REQUIRE(span_equal(again.method, first->method) && span_equal(again.params, first->params));
    REQUIRE(span_equal(again.error, first->error) && span_equal(again.result, first->result));
    REQUIRE(span_equal(again.meta, first->meta) && again.timeout_ns >= first->timeout_ns);
    REQUIRE(span_equal(again.kwargs, first->kwargs) && again.typed == first->typed);
    return NULL;
}

static const char *check_message(struct span value)
{
    struct message message;
    struct buf packed = {0};

    if (message_parse(value, &message) != NULL)
        return NULL;
    REQUIRE(message.kind != MESSAGE_REQUEST || message_peek_msgid(value) == message.msgid);
    if (message.kind == MESSAGE_ANSWER) {
        message_pack_answer_head(&packed, message.msgid, message.error);
        buf_append(&packed, message.result.data, message.result.size);
    } else {
        message_pack_call(&packed, &message);
    }

    const char *broken = compare_messages(&message, buf_span(&packed));
    buf_release(&packed);
    return broken;
}

static const char *check_json(struct span value)
{
    char *text = mw_json_from_msgpack(value.data, value.size, 0);
    size_t size = 0;

    REQUIRE(text != NULL || errno == ERANGE);
    if (text == NULL)
        return NULL;

    /* It may be JSON that cannot come back, as with a NUL in a key, but it must be JSON. */
    void *back = mw_json_to_msgpack(text, strlen(text), &size, NULL);
    bool is_json = back != NULL || errno == ERANGE;
    free(back);
    free(text);
    REQUIRE(is_json);
    return NULL;
}

static const char *check_spelling(struct span value, struct plain_outcome outcome,
                                  struct span plain)
{
    /* The last item may pass a bound before that is noticed. */
    REQUIRE(outcome.work <= 2 * LIMIT + MIB + 64 * value.size);
    REQUIRE(typed_is_in(value) || span_equal(plain, value));
    if (outcome.code != MW_OK) {
        REQUIRE(plain.size == 0 && outcome.why != NULL);
        return NULL;
    }
    REQUIRE(plain.size <= LIMIT && scan_whole(plain, 0) == SCAN_DONE && !typed_is_in(plain));
    return NULL;
}

static const char *check_plain(struct span value)
{
    struct buf plain = {0};
    const struct plain_outcome outcome = plain_spell(&plain, value, 0, LIMIT);
    const char *broken = check_spelling(value, outcome, buf_span(&plain));

    buf_release(&plain);
    return broken;
}

static bool is_within(struct span part, struct span whole)
{
    return part.size == 0 ||
           (part.data >= whole.data && part.data + part.size <= whole.data + whole.size);
}

static const char *check_fields(struct span fields)
{
    struct span rest = fields, name, value;

    while (web_next_field(&rest, &name, &value)) {
        REQUIRE(is_within(name, fields) && is_within(value, fields));
        for (const char *end = "\r\n"; *end != '\0'; end++) {
            REQUIRE(!web_name_is_valid(name) || span_find(name, 0, *end) == name.size);
            REQUIRE(!web_value_is_valid(value) || span_find(value, 0, *end) == value.size);
        }
    }
    return NULL;
}

/* The gateway reads these from a worker, which it does not trust. */
static const char *check_web(struct span input)
{
    struct web_request request;
    struct web_piece piece, back;
    struct buf packed = {0};

    if (web_read_request(input, &request))
        for (int i = 0; i < WEB_PART_COUNT; i++)
            REQUIRE(is_within(request.parts[i], input));
    if (!web_read_piece(input, &piece))
        return NULL;
    REQUIRE(is_within(piece.reason, input) && is_within(piece.fields, input) &&
            is_within(piece.body, input));
    web_pack_piece(&packed, &piece);

    const bool is_same = web_read_piece(buf_span(&packed), &back) && back.kind == piece.kind &&
                         back.number == piece.number && span_equal(back.reason, piece.reason) &&
                         span_equal(back.fields, piece.fields) && span_equal(back.body, piece.body);
    buf_release(&packed);
    REQUIRE(is_same);
    return check_fields(piece.fields);
}

const char *wire_broken_property(struct span input)
{
    struct scanner at_once = {0};
    struct scanner bytewise = {0};
    const enum scan_result result = scan_next(&at_once, input, LIMIT);
    const struct span value = {input.data, at_once.offset};
    struct span rest = input;
    struct span skipped = {0};
    const bool whole = read_value(&rest, &skipped);
    struct message unscanned;

    REQUIRE(scan_bytewise(&bytewise, input) == result && bytewise.offset == at_once.offset);
    REQUIRE(!whole || (result != SCAN_MORE && result != SCAN_MALFORMED));
    REQUIRE(result != SCAN_TOO_LARGE || !whole || skipped.size > LIMIT);
    REQUIRE(result != SCAN_DONE || (whole && skipped.size == value.size));
    (void)message_parse(input, &unscanned); /* stays in bounds even so */
    (void)message_peek_msgid(input);

    const char *broken = compare_with_library(input, result, at_once.offset);
    if (broken == NULL)
        broken = check_web(input);
    if (broken != NULL || result != SCAN_DONE)
        return broken;
    broken = check_message(value);
    if (broken == NULL)
        broken = check_plain(value);
    return broken != NULL ? broken : check_json(value);
}
