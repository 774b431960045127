/* json_read.c: JSON text to MessagePack, packed as YAJL's parser reports each value.
 *
 * YAJL is given only whole tokens, because it reads a split one again from its start with each
 * piece. What it lets through that is not JSON is looked for first. */
#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <setjmp.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <yajl/yajl_parse.h>

#include "base/text.h"
#include "wire/json_forms.h"
#include "wire/json_stream.h"
#include "wire/key_set.h"
#include "wire/pack.h"
#include "wire/read.h"

#define TOO_DEEP "the value is nested more than 30 deep"

enum {
    LEVELS_MAX = SCAN_DEPTH_MAX + 2, /* {"$ext": [...]} is two levels, and becomes none */
    SYNTAX_DEPTH_MAX = 65536,        /* past it, text is taken for JSON unread */
    ESCAPE_SIZE = 6,                 /* of \uXXXX */
};

/* An open array or object. One byte is kept for its head, which most need no more than. */
struct level {
    size_t head;
    size_t count;    /* of its values */
    unsigned height; /* the deepest nesting in any of them */
    struct key_set keys;
};

struct position {
    size_t line;   /* how many have ended */
    size_t column; /* characters since then */
};

struct json_reader {
    yajl_handle parser;
    size_t limit;
    struct buf out;
    struct buf scratch;

    struct buf held;          /* the start of a token whose end has not come */
    bool in_string;           /* that token is a string */
    bool started;             /* no byte order mark can come any more */
    struct span text;         /* what YAJL is reading */
    struct position position; /* of its start */

    int failure;
    bool unconvertible; /* ERANGE, unless the rest shows that it is no JSON; nothing is packed */
    unsigned depth;
    unsigned levels_used;
    size_t arena_used;

    /* Not zeroed, since a small value touches little of them. */
    struct mw_json_error error;
    jmp_buf out_of_memory;
    alignas(max_align_t) char arena[5 * KIB]; /* all that YAJL needs for a small text */
    struct level levels[1 + LEVELS_MAX];      /* the first stands for the text itself */
};

static struct position position_after(struct position position, struct span text)
{
    for (const char *end; text.size > 0 && (end = memchr(text.data, '\n', text.size)) != NULL;) {
        position = (struct position){position.line + 1, 0};
        text = span_after(text, (size_t)(end - text.data) + 1);
    }
    for (size_t i = 0; i < text.size; i++)
        position.column += (text.data[i] & 0xc0) != 0x80;
    return position;
}

/* Places the problem at the last of the first `size` bytes of the text. */
static void describe(struct json_reader *reader, size_t size, const char *problem)
{
    const struct span before = {reader->text.data, MIN(size, reader->text.size)};
    const struct position at = position_after(reader->position, before);

    (void)snprintf(reader->error.message, sizeof(reader->error.message),
                   "line %zu, column %zu: %.*s", at.line + 1, at.column,
                   (int)strcspn(problem, "\n"), problem);
}

static int fail(struct json_reader *reader, int failure, const char *message)
{
    text_copy(reader->error.message, sizeof(reader->error.message), span_of(message));
    return reader->failure = failure;
}

/* YAJL reads on: 123e4567-e89b-... starts like a number that is too large, but is a UUID. */
static void cannot_convert(struct json_reader *reader, const char *problem)
{
    describe(reader, yajl_get_bytes_consumed(reader->parser), problem);
    reader->unconvertible = true;
}

/* Counts a value in its container. False if it is not to be packed. */
static bool begin_value(struct json_reader *reader)
{
    if (reader->unconvertible || reader->out.failed)
        return false;
    reader->levels[reader->depth].count++;
    return true;
}

static int on_null(void *context)
{
    struct json_reader *reader = context;

    if (begin_value(reader))
        pack_nil(&reader->out);
    return true;
}

static int on_boolean(void *context, int value)
{
    struct json_reader *reader = context;

    if (begin_value(reader))
        pack_bool(&reader->out, value != 0);
    return true;
}

static int on_string(void *context, const unsigned char *text, size_t size)
{
    struct json_reader *reader = context;

    if (begin_value(reader))
        pack_str(&reader->out, (struct span){(const char *)text, size});
    return true;
}

static void pack_real(struct json_reader *reader, struct span text)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* the host's may want a comma */

    if (plain == (locale_t)0) {
        reader->out.failed = true;
        return;
    }
    buf_clear(&reader->scratch);
    buf_append(&reader->scratch, text.data, text.size);

    const double value = strtod_l(buf_text(&reader->scratch), NULL, plain);
    freelocale(plain);
    reader->out.failed |= reader->scratch.failed;
    if (isinf(value))
        cannot_convert(reader, "real number overflow");
    pack_double(&reader->out, value);
}

/* YAJL's own integers stop at INT64_MAX. */
static int on_number(void *context, const char *text, size_t size)
{
    struct json_reader *reader = context;
    const bool negative = text[0] == '-';
    uint64_t value = 0;
    bool overflow = false;
    size_t at = negative;

    if (!begin_value(reader))
        return true;
    for (; at < size && text[at] >= '0' && text[at] <= '9'; at++)
        overflow |= __builtin_mul_overflow(value, 10, &value) ||
                    __builtin_add_overflow(value, text[at] - '0', &value);
    if (at < size)
        pack_real(reader, (struct span){text, size});
    else if (overflow || (negative && value > (uint64_t)INT64_MAX + 1))
        cannot_convert(reader, "too big integer");
    else if (negative)
        pack_int(&reader->out, (int64_t)-value);
    else
        pack_uint(&reader->out, value);
    return true;
}

static void refuse_repeated(struct json_reader *reader, struct span key)
{
    buf_clear(&reader->scratch);
    buf_printf(&reader->scratch, "duplicate object key ");
    text_quote(&reader->scratch, text_prefix(key, 24));
    cannot_convert(reader, buf_text(&reader->scratch));
}

static int on_key(void *context, const unsigned char *text, size_t size)
{
    struct json_reader *reader = context;
    const struct span key = {(const char *)text, size};
    const size_t offset = reader->out.size;

    if (reader->unconvertible)
        return true;
    pack_str(&reader->out, key);
    if (reader->out.failed)
        return true;

    int result = key_set_add(&reader->levels[reader->depth].keys, buf_span(&reader->out), offset);
    if (result == ENOMEM)
        reader->out.failed = true;
    else if (result == EEXIST)
        refuse_repeated(reader, key);
    else if (memchr(text, '\0', size) != NULL)
        cannot_convert(reader, "a key cannot hold a NUL character");
    return true;
}

static int on_open(void *context)
{
    struct json_reader *reader = context;
    const bool packs = begin_value(reader);

    reader->depth++;
    if (packs && reader->depth > LEVELS_MAX) {
        cannot_convert(reader, TOO_DEEP);
    } else if (packs) {
        struct level *level = &reader->levels[reader->depth];

        if (reader->depth > reader->levels_used)
            reader->levels[++reader->levels_used].keys = (struct key_set){0};
        *level = (struct level){.head = reader->out.size, .keys = level->keys};
        pack_nil(&reader->out);
    }
    return reader->depth <= SYNTAX_DEPTH_MAX;
}

/* Puts `scratch` in the place of `size` bytes of the output. */
static void splice(struct json_reader *reader, size_t offset, size_t size)
{
    struct buf *out = &reader->out;
    const struct span bytes = buf_span(&reader->scratch);
    const size_t after = out->size - offset - size;

    out->failed |= reader->scratch.failed;
    if (buf_reserve(out, bytes.size) == NULL)
        return;
    if (bytes.size != size)
        memmove(out->data + offset + bytes.size, out->data + offset + size, after);
    memcpy(out->data + offset, bytes.data, bytes.size);
    buf_truncate(out, offset);
    buf_commit(out, bytes.size + after);
}

/* False if the object is an ordinary one. */
static bool close_form(struct json_reader *reader, const struct level *level)
{
    struct span member = span_after(buf_span(&reader->out), level->head + 1);
    struct span key;
    const struct json_form *form =
        level->count == 1 && read_str(&member, &key) ? json_form_named(key) : NULL;

    if (form == NULL)
        return false;
    if (form->pack(&reader->scratch, member) || reader->scratch.failed)
        splice(reader, level->head, reader->out.size - level->head);
    else
        cannot_convert(reader, form->rule);
    return true;
}

static int close_level(struct json_reader *reader, bool is_map)
{
    const unsigned depth = reader->depth--;

    if (reader->unconvertible || reader->out.failed)
        return true;

    struct level *level = &reader->levels[depth];
    struct level *outer = level - 1;
    key_set_clear(&level->keys);
    buf_clear(&reader->scratch);
    if (is_map && close_form(reader, level))
        return true;
    (is_map ? pack_map : pack_array)(&reader->scratch, level->count);
    splice(reader, level->head, 1);
    outer->height = MAX(outer->height, level->height + 1);
    if (outer->height > SCAN_DEPTH_MAX)
        cannot_convert(reader, TOO_DEEP);
    return true;
}

static int on_close_map(void *context)
{
    return close_level(context, true);
}

static int on_close_array(void *context)
{
    return close_level(context, false);
}

static bool is_in_arena(const struct json_reader *reader, const void *memory)
{
    return (uintptr_t)memory - (uintptr_t)reader->arena < sizeof(reader->arena);
}

/* YAJL does not check its allocations, so a failed one must not return to it. */
static void *reallocate(void *context, void *old, size_t size)
{
    struct json_reader *reader = context;
    const bool moves_out = old != NULL && is_in_arena(reader, old);
    void *memory = realloc(moves_out ? NULL : old, size);

    if (memory == NULL)
        longjmp(reader->out_of_memory, 1);
    if (moves_out)
        memcpy(memory, old, MIN(size, (size_t)(reader->arena + reader->arena_used - (char *)old)));
    return memory;
}

static void *allocate(void *context, size_t size)
{
    struct json_reader *reader = context;
    char *memory = reader->arena + reader->arena_used;

    if (size >= sizeof(reader->arena) - reader->arena_used)
        return reallocate(reader, NULL, size);
    reader->arena_used += roundup(size, alignof(max_align_t));
    return memory;
}

static void deallocate(void *context, void *memory)
{
    if (!is_in_arena(context, memory))
        free(memory);
}

static yajl_handle create_parser(struct json_reader *reader)
{
    static const yajl_callbacks callbacks = {
        .yajl_null = on_null,
        .yajl_boolean = on_boolean,
        .yajl_number = on_number,
        .yajl_string = on_string,
        .yajl_start_map = on_open,
        .yajl_map_key = on_key,
        .yajl_end_map = on_close_map,
        .yajl_start_array = on_open,
        .yajl_end_array = on_close_array,
    };
    yajl_alloc_funcs memory = {allocate, reallocate, deallocate, reader};
    yajl_handle parser = yajl_alloc(&callbacks, &memory, reader);

    (void)yajl_config(parser, yajl_dont_validate_strings, 1); /* it would pass overlong forms */
    return parser;
}

/* Whether the text starts with an escape whose first digit is D and whose second is in `digits`. */
static bool is_surrogate(struct span text, const char *digits)
{
    return text.size >= ESCAPE_SIZE && text.data[0] == '\\' && text.data[1] == 'u' &&
           (text.data[2] == 'd' || text.data[2] == 'D') && text.data[3] != '\0' &&
           strchr(digits, text.data[3]) != NULL;
}

/* The size of the text before the first escape that is half a pair. YAJL would make it a `?`. */
static size_t before_lone_surrogate(struct span text)
{
    for (size_t at = span_find(text, 0, '\\'); at < text.size; at = span_find(text, at + 2, '\\')) {
        const struct span escape = span_after(text, at);

        if (is_surrogate(escape, "89abAB") &&
            is_surrogate(span_after(escape, ESCAPE_SIZE), "cdefCDEF"))
            at += ESCAPE_SIZE;
        else if (is_surrogate(escape, "89abcdefABCDEF"))
            return at;
    }
    return text.size;
}

/* Cuts the text short before the first fault that YAJL would miss, and names it; or NULL. */
static const char *cut_at_fault(struct span *text)
{
    const size_t encoding = text_utf8_size(*text);
    const size_t blank = MIN(span_find(*text, 0, '\v'), span_find(*text, 0, '\f'));
    const size_t surrogate = before_lone_surrogate(*text);
    const size_t first = MIN(encoding, MIN(blank, surrogate));

    if (first == text->size)
        return NULL;
    text->size = first;
    if (first == encoding)
        return "this is not UTF-8";
    return first == blank ? "a control character" : "half a surrogate pair";
}

static void run_parser(struct json_reader *reader, bool is_last)
{
    struct span valid = reader->text;
    const char *fault = cut_at_fault(&valid);

    if (reader->parser == NULL)
        reader->parser = create_parser(reader);

    yajl_status status = yajl_parse(reader->parser, (const unsigned char *)valid.data, valid.size);
    size_t size =
        status == yajl_status_ok ? valid.size + 1 : yajl_get_bytes_consumed(reader->parser);
    if (fault == NULL && is_last && reader->in_string)
        fault = "a string has no closing quote"; /* which YAJL overlooks after the value */
    if (status == yajl_status_ok && fault == NULL && is_last) {
        reader->position = position_after(reader->position, reader->text);
        reader->text.size = 0;
        status = yajl_complete_parse(reader->parser);
    }

    if (status == yajl_status_client_canceled) {
        reader->failure = ERANGE;
    } else if (status == yajl_status_error) {
        unsigned char *message = yajl_get_error(reader->parser, 0, NULL, 0);

        describe(reader, size, (const char *)message);
        yajl_free_error(reader->parser, message);
        reader->failure = EINVAL;
    } else if (fault != NULL) {
        describe(reader, size, fault);
        reader->failure = EINVAL;
    }
}

static void parse(struct json_reader *reader, struct span text, bool is_last)
{
    reader->text = reader->started ? text : text_without_mark(text);
    reader->started = true;
    if (setjmp(reader->out_of_memory) == 0)
        run_parser(reader, is_last);
    else
        reader->out.failed = true;
    reader->position = position_after(reader->position, reader->text);
}

static bool is_escaped(struct span text, size_t at)
{
    size_t backslashes = 0;

    while (backslashes < at && text.data[at - backslashes - 1] == '\\')
        backslashes++;
    return backslashes % 2 == 1;
}

/* A byte order mark counts, so that it too is never split. */
static bool continues_word(char byte)
{
    return isalnum((unsigned char)byte) || byte == '.' || byte == '+' || byte == '-' ||
           (byte & 0x80) != 0;
}

/* How much of the text is whole tokens. Its first `seen` bytes are known to end none. */
static size_t whole_tokens(struct json_reader *reader, struct span text, size_t seen)
{
    size_t string_start = 0;
    size_t end = text.size;

    for (size_t at = span_find(text, seen, '"'); at < end; at = span_find(text, at + 1, '"')) {
        if (!reader->in_string)
            string_start = at;
        reader->in_string = !reader->in_string || is_escaped(text, at);
    }
    if (reader->in_string)
        return string_start;
    while (end > seen && continues_word(text.data[end - 1]))
        end--;
    return end > seen ? end : 0;
}

static int check_room(struct json_reader *reader, bool fits)
{
    if (reader->out.failed || reader->held.failed)
        return fail(reader, ENOMEM, "out of memory");
    if (reader->failure == 0 && !fits)
        return fail(reader, EMSGSIZE, "the value is too large");
    return reader->failure;
}

struct json_reader *json_reader_create(size_t limit)
{
    struct json_reader *reader = malloc(sizeof(*reader));

    if (reader == NULL)
        return NULL;
    memset(reader, 0, offsetof(struct json_reader, error));
    reader->levels[0] = (struct level){0};
    reader->limit = limit;
    return reader;
}

void json_reader_destroy(struct json_reader **readerp)
{
    struct json_reader *reader = *readerp;

    if (reader == NULL)
        return;
    *readerp = NULL;
    if (reader->parser != NULL)
        yajl_free(reader->parser);
    for (unsigned i = 1; i <= reader->levels_used; i++)
        key_set_release(&reader->levels[i].keys);
    buf_release(&reader->out);
    buf_release(&reader->scratch);
    buf_release(&reader->held);
    free(reader);
}

int json_reader_feed(struct json_reader *reader, struct span piece)
{
    struct buf *held = &reader->held;
    const size_t seen = held->size;
    struct span text = piece;

    if (reader->failure != 0 || piece.size == 0)
        return reader->failure;
    if (seen > 0) {
        char *end = buf_reserve(held, piece.size);

        if (end == NULL)
            return fail(reader, ENOMEM, "out of memory");
        memcpy(end, piece.data, piece.size);
        buf_commit(held, piece.size);
        text = (struct span){end - seen, held->size};
    }

    const size_t whole = whole_tokens(reader, text, seen);
    if (whole > 0)
        parse(reader, (struct span){text.data, whole}, false);
    if (seen > 0)
        buf_consume(held, whole);
    else
        buf_append(held, piece.data + whole, piece.size - whole);

    /* Base64 and escapes have yet to shrink, so only the end can hold the value to the byte. */
    return check_room(reader, reader->out.size / 2 <= reader->limit &&
                                  held->size / (2 * ESCAPE_SIZE) <= reader->limit);
}

int json_reader_finish(struct json_reader *reader, struct buf *packed)
{
    if (reader->failure == 0)
        parse(reader, reader->held.size > 0 ? buf_span(&reader->held) : span_of(""), true);
    if (reader->failure == 0 && reader->unconvertible)
        reader->failure = ERANGE;
    if (check_room(reader, reader->out.size <= reader->limit) == 0) {
        *packed = reader->out;
        reader->out = (struct buf){0};
    }
    return reader->failure;
}

const char *json_reader_error(const struct json_reader *reader)
{
    return reader->error.message;
}
