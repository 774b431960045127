/* fill.c: token and context substitution. Runs in `mwpool run`. */
#include "plan/fill.h"

#include <ctype.h>

#include "plan/value.h"

/* One trip through the text. */
struct sweep {
    const struct filling *filling;
    const struct scope *scope;
    const char *end;
    const char *last_close;
};

/* Looks at one opening bracket. Either appends what stands for the text from there and returns
 * the end of that text, or returns NULL. */
typedef const char *rewriter(const struct sweep *sweep, const char *open, struct buf *out);

/* Bytes past ASCII count as letters. */
static struct span name_after(const char *open, const char *end)
{
    const char *at = open + 1;

    while (at < end && (isalnum((unsigned char)*at) || *at == '_' || (unsigned char)*at >= 0x80))
        at++;
    return (struct span){open + 1, (size_t)(at - open - 1)};
}

static bool is_followed_by(struct span name, char mark, const char *end)
{
    return name.size > 0 && name.data + name.size < end && name.data[name.size] == mark;
}

static const json_t *look_in(const struct scope *scope, struct span name)
{
    const json_t *value = json_object_getn(scope->names, name.data, name.size);

    return json_is_string(value) || json_is_number(value) || json_is_boolean(value) ? value : NULL;
}

static void paste(const struct sweep *sweep, struct span name, const json_t *value, struct buf *out)
{
    value_print(out, value);
    if (sweep->filling->pasted != NULL)
        json_object_setn_nocheck(sweep->filling->pasted, name.data, name.size, (json_t *)value);
}

static const char *put_name(const struct sweep *sweep, const char *open, struct buf *out)
{
    struct span name = name_after(open, sweep->end);
    const json_t *value = is_followed_by(name, sweep->filling->close, sweep->end)
                              ? look_in(sweep->scope, name)
                              : NULL;

    if (value == NULL)
        return NULL;
    paste(sweep, name, value, out);
    return name.data + name.size + 1;
}

static const char *put_default(const struct sweep *sweep, const char *open, struct buf *out)
{
    struct span name = name_after(open, sweep->end);
    const json_t *value = NULL;

    if (!is_followed_by(name, '|', sweep->last_close))
        return NULL;

    const char *fallback = name.data + name.size + 1;
    const char *close = memchr(fallback, sweep->filling->close, (size_t)(sweep->end - fallback));
    if (close == fallback)
        return NULL;
    for (const struct scope *scope = sweep->scope; scope != NULL; scope = scope->outer) {
        const json_t *found = look_in(scope, name);

        value = found != NULL ? found : value;
    }
    if (value != NULL)
        paste(sweep, name, value, out);
    else
        buf_append(out, fallback, (size_t)(close - fallback));
    return close + 1;
}

static const char *put_escape(const struct sweep *sweep, const char *open, struct buf *out)
{
    struct span name = name_after(open, sweep->end);

    if (out->size == 0 || out->data[out->size - 1] != '\\' ||
        !is_followed_by(name, '\\', sweep->last_close) ||
        name.data[name.size + 1] != sweep->filling->close)
        return NULL;
    buf_truncate(out, out->size - 1);
    buf_append(out, open, 1 + name.size);
    buf_append(out, &sweep->filling->close, 1);
    return name.data + name.size + 2;
}

/* False if the text grew past its limit. */
static bool rewrite(struct buf *text, const struct filling *filling, const struct scope *scope,
                    rewriter *put)
{
    const char *last_close =
        text->size > 0 ? memrchr(text->data, filling->close, text->size) : NULL;

    if (last_close == NULL)
        return true;

    const struct sweep sweep = {filling, scope, text->data + text->size, last_close};
    struct buf out = {0};
    for (const char *at = text->data; at < sweep.end && out.size <= filling->limit;) {
        const char *open = memchr(at, filling->open, (size_t)(sweep.end - at));

        buf_append(&out, at, (size_t)((open != NULL ? open : sweep.end) - at));
        if (open == NULL)
            break;
        at = put(&sweep, open, &out);
        if (at == NULL) {
            buf_append(&out, open, 1);
            at = open + 1;
        }
    }
    buf_release(text);
    *text = out;
    return !out.failed && out.size <= filling->limit;
}

/* From the outside in, so that outer values win and may themselves hold inner names. */
static bool put_names(struct buf *text, const struct filling *filling, const struct scope *scope)
{
    return scope == NULL ||
           (put_names(text, filling, scope->outer) && rewrite(text, filling, scope, put_name));
}

static bool find_missing(struct span text, const struct filling *filling, struct span *missing)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] != filling->open)
            continue;

        struct span name = name_after(text.data + i, text.data + text.size);
        if (is_followed_by(name, filling->close, text.data + text.size)) {
            *missing = (struct span){text.data + i, name.size + 2};
            return true;
        }
    }
    return false;
}

enum fill_result fill_text(struct buf *text, const struct filling *filling, struct span *missing)
{
    /* The second round is for names inside the values. */
    for (int round = 0; round < 2; round++) {
        if (text->size > filling->limit || !put_names(text, filling, filling->scope))
            return FILL_TOO_LARGE;
    }
    if (filling->last_step >= FILL_DEFAULTS && !rewrite(text, filling, filling->scope, put_default))
        return FILL_TOO_LARGE;
    if (filling->last_step >= FILL_CHECK && find_missing(buf_span(text), filling, missing))
        return FILL_MISSING;
    if (filling->last_step >= FILL_ESCAPES && !rewrite(text, filling, NULL, put_escape))
        return FILL_TOO_LARGE;
    return FILL_DONE;
}

const char *fill_name_holding(const json_t *names, struct span text)
{
    const char *name;
    json_t *value;

    json_object_foreach ((json_t *)names, name, value) {
        if (json_is_string(value) && memmem(json_string_value(value), json_string_length(value),
                                            text.data, text.size) != NULL)
            return name;
    }
    return NULL;
}
