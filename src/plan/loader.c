/* loader.c: read files and fill in contexts, within one allowance for the whole plan, since macros
 * and contexts multiply what is written. Runs in `mwpool run`. */
#include "plan/loader.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"
#include "plan/console.h"
#include "plan/script.h"
#include "plan/url.h"
#include "plan/waiting.h"

#define BYTES_MAX (256 * MIB)
#define DOWNLOAD_LIMIT_NS (30 * SECOND)

enum {
    FILES_MAX = 20000,
    VALUE_BYTES = 64, /* about what a value costs besides its text */
};

bool loader_refuse(struct loader *loader, const struct actor *actor, const char *format, ...)
{
    va_list args;

    if (actor->parent != NULL) {
        actor_place(loader->why, actor);
        buf_printf(loader->why, ": ");
    }
    va_start(args, format);
    buf_vprintf(loader->why, format, args);
    va_end(args);
    return false;
}

bool loader_spend(struct loader *loader, const struct actor *actor, size_t bytes)
{
    loader->bytes += VALUE_BYTES + bytes;
    if (waiting_signal() != 0)
        return loader_refuse(loader, actor, "interrupted");
    return loader->bytes <= BYTES_MAX ||
           loader_refuse(loader, actor, "with its macros and contexts, the plan is larger than %s",
                         text_size(BYTES_MAX).text);
}

static bool refuse_missing(struct loader *loader, const struct actor *actor, struct span name)
{
    const char *token = fill_name_holding(loader->pasted, name);

    if (token != NULL)
        return loader_refuse(loader, actor,
                             "the token %.80s holds a {NAME} to which no context gives a value",
                             token);
    return loader_refuse(loader, actor, "no context gives %.*s a value", (int)MIN(name.size, 80),
                         name.data);
}

static bool fill_string(struct loader *loader, const struct actor *actor, const char *text,
                        const struct filling *filling, struct buf *out)
{
    const size_t size = strlen(text);
    struct span missing;

    buf_clear(out);
    buf_append(out, text, size);

    enum fill_result result = fill_text(out, filling, &missing);
    if (result == FILL_MISSING)
        return refuse_missing(loader, actor, missing);
    if (result == FILL_TOO_LARGE)
        return loader_refuse(loader, actor, "with its contexts, a string is larger than %s",
                             text_size(filling->limit).text);
    return loader_spend(loader, actor, MAX(size, out->size));
}

static bool has_bracket(const char *text)
{
    return text != NULL && strchr(text, '{') != NULL;
}

static json_t *fill_value(struct loader *loader, const struct actor *actor, const json_t *value,
                          const struct filling *filling);

static json_t *fill_container(struct loader *loader, const struct actor *actor, const json_t *value,
                              const struct filling *filling)
{
    json_t *copy = json_is_object(value) ? json_object() : json_array();
    struct buf text = {0};
    bool done = true;
    const char *key;
    json_t *member;

    for (size_t i = 0; done && i < json_array_size(value); i++) {
        member = fill_value(loader, actor, json_array_get(value, i), filling);
        done = json_array_append_new(copy, member) == 0;
    }
    json_object_foreach ((json_t *)value, key, member) {
        bool changes = has_bracket(key);

        done = done &&
               (changes ? fill_string(loader, actor, key, filling, &text)
                        : loader_spend(loader, actor, strlen(key))) &&
               json_object_set_new_nocheck(copy, changes ? buf_text(&text) : key,
                                           fill_value(loader, actor, member, filling)) == 0;
    }
    buf_release(&text);
    if (done)
        return copy;
    json_decref(copy);
    return NULL;
}

/* A scalar with nothing to fill in is shared, not copied. */
static json_t *fill_value(struct loader *loader, const struct actor *actor, const json_t *value,
                          const struct filling *filling)
{
    if (has_bracket(json_string_value(value))) {
        struct buf text = {0};
        bool done = fill_string(loader, actor, json_string_value(value), filling, &text);
        json_t *copy = done ? json_string_nocheck(buf_text(&text)) : NULL;

        buf_release(&text);
        return copy;
    }
    if (!loader_spend(loader, actor, json_string_length(value)))
        return NULL;
    if (json_is_object(value) || json_is_array(value))
        return fill_container(loader, actor, value, filling);
    return json_incref((json_t *)value);
}

json_t *loader_fill(struct loader *loader, const struct actor *actor, const json_t *value,
                    const struct scope *contexts, enum fill_step last_step)
{
    const struct filling filling = {'{', '}', contexts, last_step, SCRIPT_BYTES_MAX};

    return fill_value(loader, actor, value, &filling);
}

static bool download(struct loader *loader, const struct actor *actor, const char *url,
                     const char *shown, struct buf *text)
{
    struct buf why = {0};
    int64_t limit_ns = 0;

    if (!actor_read_limit(actor->timeout, &limit_ns) || limit_ns == 0)
        limit_ns = DOWNLOAD_LIMIT_NS;

    bool done = kind_http_download(text, loader->loading->backends, url, limit_ns, &why) ||
                loader_refuse(loader, actor, "cannot download %s: %s", shown, buf_text(&why));
    buf_release(&why);
    return done;
}

static bool fetch(struct loader *loader, const struct actor *actor, const char *name,
                  const char *shown, struct buf *text)
{
    if (++loader->files > FILES_MAX)
        return loader_refuse(loader, actor, "the plan loads files more than %d times", FILES_MAX);
    if (url_is_http(name))
        return download(loader, actor, name, shown, text);

    const char *problem = file_read(name, SCRIPT_BYTES_MAX, text);
    return problem == NULL || loader_refuse(loader, actor, "cannot read %s: %s", shown, problem);
}

json_t *loader_read(struct loader *loader, const struct actor *actor, const char *name,
                    const json_t *tokens)
{
    struct script_fault fault = {0};
    struct buf text = {0};
    char *shown = url_or_path_shown(name);
    json_t *root = NULL;

    if (fetch(loader, actor, name, shown, &text) && loader_spend(loader, actor, text.size)) {
        root = script_parse(name, &text, tokens, loader->pasted, &fault);
        if (root == NULL && fault.line > 0)
            loader_refuse(loader, actor, "%s:%zu: %s", shown, fault.line, fault.cause);
        else if (root == NULL)
            loader_refuse(loader, actor, "%s: %s", shown, fault.cause);
        else if (fault.repeated_key_line > 0 && !loader->loading->quiet && actor->context <= 1)
            console_say(LEVEL_WARNING, "%s:%zu: a key is repeated, and only the last one counts",
                        shown, fault.repeated_key_line);
    }
    buf_release(&text);
    free(shown);
    return root;
}
