/* test_web.c: a site's requests and the pieces of its replies. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "harness/bytes.h"
#include "wire/web.h"

static struct buf packed_request(void)
{
    const struct web_request request = {
        WEB_SECURE | WEB_HAS_BODY,
        65535,
        80,
        UINT64_C(5) << 30,
        {[WEB_METHOD] = BYTES("GET"),
         [WEB_FIELDS] = BYTES("a\0b\0"),
         [WEB_BODY_FILE] = BYTES("/f")},
        BYTES("x\0y"),
    };
    struct buf packed = {0};

    web_pack_request(&packed, &request);
    return packed;
}

static void a_request_comes_back_as_it_was_packed(UNUSED void **state)
{
    struct buf packed = packed_request();
    struct web_request request;

    assert_true(web_read_request(buf_span(&packed), &request));
    assert_int_equal(request.flags, WEB_SECURE | WEB_HAS_BODY);
    assert_int_equal(request.client_port, 65535);
    assert_int_equal(request.server_port, 80);
    assert_int_equal(request.body_size, UINT64_C(5) << 30);
    assert_span_equal(request.parts[WEB_METHOD], BYTES("GET"));
    assert_int_equal(request.parts[WEB_QUERY].size, 0);
    assert_span_equal(request.parts[WEB_FIELDS], BYTES("a\0b\0"));
    assert_span_equal(request.parts[WEB_BODY_FILE], BYTES("/f"));
    assert_span_equal(request.body, BYTES("x\0y"));
    buf_release(&packed);
}

static void a_request_whose_parts_do_not_add_up_is_refused(UNUSED void **state)
{
    struct buf packed = packed_request();
    struct web_request request;

    for (size_t size = 0; size < packed.size; size++)
        assert_false(web_read_request((struct span){packed.data, size}, &request));

    char *method_size =
        memmem(packed.data + 19, packed.size - 19, &(uint32_t){3}, sizeof(uint32_t));
    for (const uint32_t *size = (uint32_t[]){2, 4, UINT32_MAX, 0}; *size != 0; size++) {
        memcpy(method_size, size, sizeof(*size));
        assert_false(web_read_request(buf_span(&packed), &request));
    }
    buf_release(&packed);
}

static void each_piece_has_its_encoding(UNUSED void **state)
{
    const struct {
        struct web_piece piece;
        struct span encoded;
    } cases[] = {
        {{WEB_PIECE_NONE}, BYTES("\xc0")},
        {{WEB_PIECE_BYTES, .body = BYTES("x")}, BYTES("\xc4\1x")},
        {{WEB_PIECE_TEXT, .body = BYTES("x")}, BYTES("\xa1x")},
        {{WEB_PIECE_CLOSE, 1012, BYTES("r")}, BYTES("\x92\xcd\3\xf4\xa1r")},
        {{WEB_PIECE_HEAD, 200, BYTES("r"), BYTES("n\0v\0"), BYTES("x")},
         BYTES("\x94\xcc\xc8\xc4\1r\xc4\4n\0v\0\xc4\1x")},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct web_piece *sent = &cases[i].piece;
        struct buf packed = {0};
        struct web_piece back;

        web_pack_piece(&packed, sent);
        assert_span_equal(buf_span(&packed), cases[i].encoded);
        assert_true(web_read_piece(cases[i].encoded, &back));
        assert_true(back.kind == sent->kind && back.number == sent->number);
        assert_true(span_equal(back.reason, sent->reason) &&
                    span_equal(back.fields, sent->fields) && span_equal(back.body, sent->body));
        while (packed.size > 0) {
            buf_truncate(&packed, packed.size - 1);
            assert_false(web_read_piece(buf_span(&packed), &back));
        }
        buf_release(&packed);
    }
}

static void any_other_value_is_no_piece(UNUSED void **state)
{
    const struct span others[] = {
        BYTES("\1"),
        BYTES("\x80"),
        BYTES("\x90"),
        BYTES("\x92\xff\xa0"),
        BYTES("\x92\xce\0\1\0\0\xa0"),
        BYTES("\x93\1\xc4\0\xc4\0"),
        BYTES("\x94\1\xa0\xc4\0\xc4\0"),
    };
    struct web_piece piece;

    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(web_read_piece(others[i], &piece));
}

static void fields_end_before_one_that_is_unfinished(UNUSED void **state)
{
    struct span fields = BYTES("n\0\0m\0v"), name, value;

    assert_true(web_next_field(&fields, &name, &value));
    assert_span_equal(name, BYTES("n"));
    assert_int_equal(value.size, 0);
    assert_false(web_next_field(&fields, &name, &value));
    assert_span_equal(fields, BYTES("m\0v"));
    assert_false(web_next_field(&(struct span){0}, &name, &value));
}

static void names_and_values_have_only_what_rfc_9110_allows(UNUSED void **state)
{
    const char *token = "!#$%&'*+-.^_`|~0123456789"
                        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        const struct span text = {(char[]){'a', (char)byte}, 2};

        assert_int_equal(web_name_is_valid(text), byte != 0 && strchr(token, byte) != NULL);
        assert_int_equal(web_value_is_valid(text), byte == '\t' || (byte >= ' ' && byte != 0x7f));
    }
    assert_false(web_name_is_valid(BYTES("")));
    assert_true(web_value_is_valid(BYTES("")));
}

static void no_error_of_a_call_is_blamed_on_the_client(UNUSED void **state)
{
    for (enum mw_code code = 1; code < 64; code++)
        assert_in_range(web_status_of(code, true), 500, 504);
    assert_int_equal(web_status_of(MW_WEDGED, true), 504);
    assert_int_equal(web_status_of(MW_CRASHED, true), 502);
    assert_int_equal(web_status_of(MW_NOT_FOUND, false), 503);
    assert_int_equal(web_status_of(MW_NOT_FOUND, true), 500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_comes_back_as_it_was_packed),
        cmocka_unit_test(a_request_whose_parts_do_not_add_up_is_refused),
        cmocka_unit_test(each_piece_has_its_encoding),
        cmocka_unit_test(any_other_value_is_no_piece),
        cmocka_unit_test(fields_end_before_one_that_is_unfinished),
        cmocka_unit_test(names_and_values_have_only_what_rfc_9110_allows),
        cmocka_unit_test(no_error_of_a_call_is_blamed_on_the_client),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
