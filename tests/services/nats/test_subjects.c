/* test_subjects.c: which reply subjects belong to one caller. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "services/nats/subjects.h"

/* Two NUIDs of one client, and one of another. */
#define FIRST "4nG7xQpLr0ZaKd93hT1uVw"
#define SECOND "4nG7xQpLr0ZaKd93hT1uZ2"
#define OTHERS "Yb28sWm5cEe1Kd93hT1uVw"

static bool is_one_caller(const char *a, const char *b)
{
    return span_equal(subject_caller(a, 255), subject_caller(b, 255));
}

static void a_clients_requests_have_one_caller(void **state UNUSED)
{
    assert_true(is_one_caller("_INBOX." FIRST ".1", "_INBOX." FIRST ".2"));
    assert_true(is_one_caller("_INBOX." FIRST "." SECOND, "_INBOX." FIRST "." OTHERS));
    assert_true(is_one_caller("_INBOX." FIRST, "_INBOX." SECOND));
    assert_true(is_one_caller("_INBOX." FIRST ".Xk29aB7q", "_INBOX." SECOND));
    assert_true(is_one_caller("team.red." FIRST, "team.red." SECOND));
    assert_true(is_one_caller("replies.ann.1", "replies.ann.2"));
    assert_true(is_one_caller("", ""));
}

static void clients_are_told_apart(void **state UNUSED)
{
    assert_false(is_one_caller("_INBOX." FIRST ".1", "_INBOX." OTHERS ".1"));
    assert_false(is_one_caller("_INBOX." FIRST, "_INBOX." OTHERS));
    assert_false(is_one_caller("team.red." FIRST, "team.red." OTHERS));
    assert_false(is_one_caller(FIRST, OTHERS));
    assert_false(is_one_caller("replies.ann.1", "replies.bob.1"));
    assert_false(is_one_caller("ann", "bob"));
    assert_false(is_one_caller("", "ann"));
}

static void a_name_is_never_empty_and_keeps_its_end(void **state UNUSED)
{
    assert_true(subject_caller("", 255).size > 0);
    assert_true(span_is(subject_caller("a.long.prefix.ann.1", 4), "ann."));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_clients_requests_have_one_caller),
        cmocka_unit_test(clients_are_told_apart),
        cmocka_unit_test(a_name_is_never_empty_and_keeps_its_end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
