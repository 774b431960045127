/* test_fill.c: tokens and contexts, by example and on seeded input. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "fill_properties.h"
#include "plan/fill.h"

static void test_examples(void **state UNUSED)
{
    static const char *const examples[][2] = {
        {"%HOST%:%PORT% %UP% %SHARE%", "db:5432 True 0.25"},
        {"%HOST|x% %NONE|a b% [%BLANK|x%]", "db a b []"},
        {"%NONE|%HOST%%", "db"},
        {"a%20%HOST% 5% or 6%", "a%20db 5% or 6%"},
        {"%URL%", "//db/"},
        {"\\%HOST\\% \\%NONE\\%", "%HOST% %NONE%"},
        {"%LIST|unusable% %NONE|% %% %a b%", "unusable %NONE|% %% %a b%"},
        {"x %LIST% %NONE%", "missing %LIST%"},
        {"a%20b%20c", "missing %20b%"},
        {"%LOOP%", "missing %LOOP%"},
    };
    json_t *names = json_loads("{\"HOST\": \"db\", \"PORT\": 5432, \"UP\": true, \"SHARE\": 0.25,"
                               "\"BLANK\": \"\", \"LIST\": [], \"URL\": \"//%HOST%/\","
                               "\"LOOP\": \"%LOOP%\"}",
                               0, NULL);
    const struct scope scope = {NULL, names};
    const struct filling filling = {'%', '%', &scope, FILL_ESCAPES, KIB};

    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct buf text = {0};
        struct buf shown = {0};
        struct span missing;

        buf_printf(&text, "%s", examples[i][0]);
        if (fill_text(&text, &filling, &missing) == FILL_MISSING)
            buf_printf(&shown, "missing %.*s", (int)missing.size, missing.data);
        else
            buf_printf(&shown, "%s", buf_text(&text));
        assert_string_equal(buf_text(&shown), examples[i][1]);
        buf_release(&text);
        buf_release(&shown);
    }
    json_decref(names);
}

static void test_seeded_text_is_filled_as_the_model_does(void **state UNUSED)
{
    static const char *const pieces[] = {"%", "%", "{",  "}", "|",   "\\",  "A",   "V",   "E",
                                         "N", "x", "\n", " ", "%V%", "{V}", "\\%", "\\{", "\\}"};

    srandom(1);
    for (int round = 0; round < 20000; round++) {
        struct buf input = {0};

        for (long count = 1 + random() % 16; count > 0; count--)
            buf_printf(&input, "%s", pieces[(size_t)random() % COUNT_OF(pieces)]);

        const char *broken = fill_broken_property(buf_span(&input));
        if (broken != NULL)
            fail_msg("%s, with: %s", broken, buf_text(&input));
        buf_release(&input);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_examples),
        cmocka_unit_test(test_seeded_text_is_filled_as_the_model_does),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
