/* test_message.c: the envelope, the error map and the typed readers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <mwpool/json.h>
#include <stdlib.h>

#include "base/clock.h"
#include "harness/bytes.h"
#include "wire/message.h"
#include "wire/pack.h"
#include "wire/read.h"

/* The message lasts until the next call. */
static const char *parse(const char *json, struct message *message)
{
    static char *packed;
    size_t size = 0;

    free(packed);
    packed = mw_json_to_msgpack(json, strlen(json), &size, NULL);
    assert_non_null(packed);
    return message_parse((struct span){packed, size}, message);
}

/* Releases `packed`. */
static void assert_packed(struct buf *packed, const char *json)
{
    char *text = mw_json_from_msgpack(packed->data, packed->size, MW_JSON_COMPACT);

    assert_non_null(text);
    assert_string_equal(text, json);
    free(text);
    buf_release(packed);
}

static void a_request_is_split_and_unknown_options_are_ignored(UNUSED void **state)
{
    struct message message;

    assert_null(
        parse("[0,4294967295,\"a.b\",[1],{\"x\":[1],\"timeout_ms\":1.5,\"meta\":{\"k\":\"v\"}}]",
              &message));
    assert_int_equal(message.kind, MESSAGE_REQUEST);
    assert_int_equal(message.msgid, UINT32_MAX);
    assert_span_equal(message.method, BYTES("a.b"));
    assert_span_equal(message.params, BYTES("\x91\x01"));
    assert_span_equal(message.meta, BYTES("\x81\xa1k\xa1v"));
    assert_int_equal(message.timeout_ns, 1500 * MICROSECOND);
}

static void a_deadline_is_never_lost_to_rounding_or_overflow(UNUSED void **state)
{
    struct message message;
    struct buf out = {0};

    assert_null(parse("[0,1,\"m\",{},{\"timeout_ms\":18446744073709551615}]", &message));
    assert_int_equal(message.timeout_ns, SECOND * 86400 * 365);
    assert_null(parse("[0,1,\"m\",{},{\"timeout_ms\":null}]", &message));
    assert_int_equal(message.timeout_ns, 0);
    assert_null(parse("[0,1,\"m\",{},{\"timeout_ms\":0}]", &message));
    message_pack_call(&out, &message);
    assert_packed(&out, "[0,1,\"m\",{},{\"timeout_ms\":1}]");
}

static void each_malformed_message_is_explained_and_keeps_its_msgid(UNUSED void **state)
{
    static const struct {
        const char *json;
        const char *word;
        int64_t msgid;
    } cases[] = {
        {"7", "array", NO_MSGID},
        {"[]", "start with", NO_MSGID},
        {"[3,1,\"m\",[]]", "start with", NO_MSGID},
        {"[0,5,\"m\"]", "a request is", 5},
        {"[0,5,\"m\",[],{},1]", "a request is", 5},
        {"[0,-1,\"m\",[]]", "msgid", NO_MSGID},
        {"[0,4294967296,\"m\",[]]", "msgid", NO_MSGID},
        {"[0,5,1,[]]", "string", 5},
        {"[0,5,\"\",[]]", "1 to 255", 5},
        {"[0,5,\"a\\u0000\",[]]", "NUL", 5},
        {"[0,5,\"m\",null]", "params", 5},
        {"[0,5,\"m\",[],[]]", "options", 5},
        {"[0,5,\"m\",[],{\"timeout_ms\":-1}]", "timeout_ms", 5},
        {"[0,5,\"m\",[],{\"timeout_ms\":{\"$float\":\"nan\"}}]", "timeout_ms", 5},
        {"[0,5,\"m\",[],{\"meta\":{\"k\":1}}]", "meta", 5},
        {"[1,5,null]", "an answer is", 5},
        {"[2,\"m\"]", "a notification is", NO_MSGID},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct message message;

        assert_mentions(parse(cases[i].json, &message), cases[i].word);
        assert_int_equal(message.msgid, cases[i].msgid);
    }
}

static void the_msgid_is_found_in_the_start_of_a_request(UNUSED void **state)
{
    assert_int_equal(message_peek_msgid(BYTES("\x94\x00\xcd\x01\x00\xa9tes")), 256);
    assert_int_equal(message_peek_msgid(BYTES("\x94\x00\xcd\x01")), NO_MSGID);
    assert_int_equal(message_peek_msgid(BYTES("\x94\x01\x05")), NO_MSGID);
}

static void an_error_has_only_the_members_that_apply_and_valid_text(UNUSED void **state)
{
    struct wire_error error = {.code = MW_WORKER_LOST, .message = BYTES("a\xff")};
    struct buf out = {0};

    error_pack(&out, &error);
    assert_packed(&out, "{\"code\":\"worker_lost\",\"message\":\"a\uFFFD\",\"started\":false}");
    error_pack_text(&out, &error);
    assert_packed(&out, "\"worker_lost: a\uFFFD\"");
    error = (struct wire_error){MW_HANDLER, true,       BYTES("m"), "r",          "i",
                                2,          BYTES("T"), BYTES("b"), BYTES("\x90")};
    error_pack(&out, &error);
    assert_packed(&out,
                  "{\"code\":\"handler\",\"message\":\"m\",\"started\":true,\"request\":\"r\","
                  "\"incident\":\"i\",\"type\":\"T\",\"traceback\":\"b\",\"attempts\":2,"
                  "\"data\":[]}");
    message_pack_answer_head(&out, NO_MSGID, BYTES("\xa1x"));
    pack_nil(&out);
    assert_packed(&out, "[1,null,\"x\",null]");
}

static void an_answers_head_is_what_the_packer_would_write(UNUSED void **state)
{
    static const uint32_t msgids[] = {0, 127, 128, 255, 256, 65535, 65536, 0x01020304, UINT32_MAX};
    struct buf head = {0};
    struct buf expected = {0};

    for (size_t i = 0; i < COUNT_OF(msgids); i++) {
        message_pack_answer_head(&head, msgids[i], (struct span){0});
        pack_array(&expected, 4);
        pack_uint(&expected, MESSAGE_ANSWER);
        pack_uint(&expected, msgids[i]);
        pack_nil(&expected);
    }
    assert_span_equal(buf_span(&head), buf_span(&expected));
    buf_release(&head);
    buf_release(&expected);
}

static void every_code_has_a_name_that_leads_back_to_it(UNUSED void **state)
{
    enum mw_code found = MW_OK;

    for (enum mw_code code = MW_OK; code <= MW_DISCONNECTED; code++) {
        assert_true(error_code_named(span_of(mw_code_name(code)), &found));
        assert_int_equal(found, code);
    }
    assert_false(error_code_named(BYTES("time"), &found));
}

static void a_reader_that_fails_leaves_its_input_alone(UNUSED void **state)
{
    struct span rest = BYTES("\xd1\x01\x00\xff\xa3xy");
    struct span value;
    uint64_t whole = 0;
    double number = 0;

    assert_true(read_uint(&rest, &whole) && whole == 256);
    assert_false(read_uint(&rest, &whole));
    assert_true(read_number(&rest, &number) && number < -0.5);
    assert_false(read_str(&rest, &value) || read_value(&rest, &value));
    assert_int_equal(rest.size, 3);
    assert_true(read_member(BYTES("\x83\x01\x02\xa1j\x91\xa1k\xa1k\xc3"), "k", &value));
    assert_span_equal(value, BYTES("\xc3"));
    assert_false(read_member(BYTES("\xdf\xff\xff\xff\xff\xa1j"), "k", &value));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_split_and_unknown_options_are_ignored),
        cmocka_unit_test(a_deadline_is_never_lost_to_rounding_or_overflow),
        cmocka_unit_test(each_malformed_message_is_explained_and_keeps_its_msgid),
        cmocka_unit_test(the_msgid_is_found_in_the_start_of_a_request),
        cmocka_unit_test(an_error_has_only_the_members_that_apply_and_valid_text),
        cmocka_unit_test(an_answers_head_is_what_the_packer_would_write),
        cmocka_unit_test(every_code_has_a_name_that_leads_back_to_it),
        cmocka_unit_test(a_reader_that_fails_leaves_its_input_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
