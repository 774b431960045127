/* fill_properties.c: check substitution against a slow model that is built on regex(3). */
#include "fill_properties.h"

#include <regex.h>
#include <stdlib.h>

#include "plan/fill.h"
#include "plan/value.h"

#define NAME "([A-Za-z0-9_\x80-\xff]+)"

enum {
    LIMIT = 2048
};

struct syntax {
    char open;
    char close;
    const char *patterns[3];
    regex_t compiled[3];
    bool ready;
};

enum pattern {
    PLAIN,
    WITH_DEFAULT,
    ESCAPED,
};

static struct syntax syntaxes[] = {
    {'%', '%', {"%" NAME "%", "%" NAME "[|]([^%]+)%", "[\\]%" NAME "[\\]%"}},
    {'{', '}', {"[{]" NAME "[}]", "[{]" NAME "[|]([^}]+)[}]", "[\\][{]" NAME "[\\][}]"}},
};

static struct span group_of(const char *text, regmatch_t group)
{
    return (struct span){text + group.rm_so, (size_t)(group.rm_eo - group.rm_so)};
}

static const json_t *value_of(const struct scope *scope, struct span name, bool outer_too)
{
    const json_t *outer =
        outer_too && scope->outer != NULL ? value_of(scope->outer, name, true) : NULL;
    const json_t *own = json_object_getn(scope->names, name.data, name.size);

    return outer != NULL ? outer : json_is_null(own) ? NULL : own;
}

static bool model_step(struct buf *text, const struct syntax *syntax, enum pattern pattern,
                       const struct scope *scope)
{
    const char *rest = buf_text(text);
    struct buf out = {0};
    regmatch_t groups[3];

    while (out.size <= LIMIT && regexec(&syntax->compiled[pattern], rest, 3, groups, 0) == 0) {
        struct span name = group_of(rest, groups[1]);
        const json_t *value = value_of(scope, name, pattern == WITH_DEFAULT);

        if (pattern == PLAIN && value == NULL) {
            buf_append(&out, rest, (size_t)groups[0].rm_so + 1);
            rest += groups[0].rm_so + 1;
            continue;
        }
        buf_append(&out, rest, (size_t)groups[0].rm_so);
        if (pattern == ESCAPED)
            buf_printf(&out, "%c%.*s%c", syntax->open, (int)name.size, name.data, syntax->close);
        else if (value != NULL)
            value_print(&out, value);
        else
            buf_append(&out, rest + groups[2].rm_so, group_of(rest, groups[2]).size);
        rest += groups[0].rm_eo;
    }
    buf_printf(&out, "%s", rest);
    buf_release(text);
    *text = out;
    return out.size <= LIMIT;
}

static enum fill_result model(struct buf *text, const struct syntax *syntax,
                              const struct scope *inner)
{
    for (int round = 0; round < 2; round++) {
        if (text->size > LIMIT || !model_step(text, syntax, PLAIN, inner->outer) ||
            !model_step(text, syntax, PLAIN, inner))
            return FILL_TOO_LARGE;
    }
    if (!model_step(text, syntax, WITH_DEFAULT, inner))
        return FILL_TOO_LARGE;
    if (regexec(&syntax->compiled[PLAIN], buf_text(text), 0, NULL, 0) == 0)
        return FILL_MISSING;
    model_step(text, syntax, ESCAPED, inner);
    return FILL_DONE;
}

static const char *check(struct syntax *syntax, struct span text, const struct scope *scope)
{
    const struct filling filling = {syntax->open, syntax->close, scope, FILL_ESCAPES, LIMIT};
    const char *broken = NULL;
    struct buf real = {0};
    struct buf modelled = {0};
    struct span missing = {0};

    for (size_t i = 0; !syntax->ready && i < COUNT_OF(syntax->patterns); i++) {
        if (regcomp(&syntax->compiled[i], syntax->patterns[i], REG_EXTENDED) != 0)
            return "the model's patterns compile";
    }
    syntax->ready = true;
    buf_append(&real, text.data, text.size);
    buf_append(&modelled, text.data, text.size);

    enum fill_result result = fill_text(&real, &filling, &missing);
    if (result == FILL_DONE && real.size > LIMIT)
        broken = "the text stays within its limit";
    else if (result == FILL_MISSING && (missing.size < 3 || missing.data[0] != syntax->open ||
                                        missing.data[missing.size - 1] != syntax->close))
        broken = "a missing name is shown with its brackets";
    else if (memchr(text.data, '\0', text.size) != NULL)
        broken = NULL; /* the model cannot read past a NUL */
    else if (model(&modelled, syntax, scope) != result)
        broken = "it ends as the model does";
    else if (result == FILL_DONE && !span_equal(buf_span(&real), buf_span(&modelled)))
        broken = "it gives the model's text";
    buf_release(&real);
    buf_release(&modelled);
    return broken;
}

const char *fill_broken_property(struct span input)
{
    const char *newline = memchr(input.data, '\n', input.size);
    size_t skipped = newline != NULL ? (size_t)(newline - input.data) + 1 : 0;
    json_t *outer_names = json_pack("{sssbsn}", "A", "outer", "T", 1, "N");
    json_t *inner_names = json_pack("{sssssf}", "A", "inner", "E", "", "N", 1.5);
    const struct scope outer = {NULL, outer_names};
    const struct scope inner = {&outer, inner_names};
    const char *broken = NULL;

    json_object_set_new(outer_names, "V",
                        json_stringn_nocheck(input.data, strnlen(input.data, MAX(skipped, 1) - 1)));
    for (size_t i = 0; broken == NULL && i < COUNT_OF(syntaxes); i++)
        broken =
            check(&syntaxes[i], (struct span){input.data + skipped, input.size - skipped}, &inner);
    json_decref(outer_names);
    json_decref(inner_names);
    return broken;
}
