/* yaml_read.c: turn libyaml's events into a value, within fixed limits. Runs in `mwpool run`.
 * An alias shares its anchor's value, but counts as a copy, since later steps make one. */
#include <uthash.h>
#include <yaml.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/script.h"
#include "plan/value.h"

struct weight {
    size_t values;
    size_t bytes;
};

struct anchor {
    char *name;
    json_t *value;
    struct weight weight;
    unsigned height;
    UT_hash_handle hh;
};

struct reader {
    struct span text;
    struct script_fault *fault;
    yaml_parser_t parser;
    yaml_event_t event;
    struct anchor *anchors;
    struct weight weight; /* so far */
    unsigned deepest;     /* inside the value that is being read */
};

#define REFUSE(reader, ...)                                                                        \
    script_refuse((reader)->fault, (reader)->event.start_mark.line + 1, __VA_ARGS__)

static json_t *read_value(struct reader *reader, unsigned depth);

/* They come with text that is copied from a page, and the parser gives up some lines later. */
static void mention_no_break_space(const struct reader *reader)
{
    const char *found = memmem(reader->text.data, reader->text.size, "\xc2\xa0", 2);
    char *cause = reader->fault->cause;
    const size_t size = strlen(cause);

    if (found != NULL)
        snprintf(cause + size, sizeof(reader->fault->cause) - size,
                 " (line %zu has a no-break space, which is no space to YAML)",
                 script_line_at(reader->text, (size_t)(found - reader->text.data)));
}

static bool advance(struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;

    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event))
        return true;

    size_t line = parser->error == YAML_READER_ERROR
                      ? script_line_at(reader->text, parser->problem_offset)
                      : parser->problem_mark.line + 1;
    if (parser->problem == NULL)
        return script_refuse(reader->fault, 0, "out of memory");
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t')
        return script_refuse(reader->fault, line, "a tab; YAML is indented with spaces");
    if (parser->context == NULL)
        script_refuse(reader->fault, line, "bad YAML: %s", parser->problem);
    else
        script_refuse(reader->fault, line, "bad YAML: %s, %s from line %zu", parser->problem,
                      parser->context, parser->context_mark.line + 1);
    mention_no_break_space(reader);
    return false;
}

static bool admit(struct reader *reader, struct weight weight, unsigned depth)
{
    reader->weight.values += weight.values;
    reader->weight.bytes += weight.bytes;
    reader->deepest = MAX(reader->deepest, depth);
    if (reader->weight.values > SCRIPT_VALUES_MAX || reader->weight.bytes > SCRIPT_BYTES_MAX)
        return REFUSE(reader,
                      "too large: with its aliases expanded, a file may hold %d values and %s of "
                      "text",
                      SCRIPT_VALUES_MAX, text_size(SCRIPT_BYTES_MAX).text);
    return depth <= SCRIPT_DEPTH_MAX ||
           REFUSE(reader, "nested more than %d deep", SCRIPT_DEPTH_MAX);
}

static json_t *read_alias(struct reader *reader, unsigned depth)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    struct anchor *anchor;

    HASH_FIND_STR(reader->anchors, name, anchor);
    if (anchor == NULL)
        return REFUSE(reader, "*%.80s names no anchor that ends before it", name);
    return admit(reader, anchor->weight, depth + anchor->height) ? json_incref(anchor->value)
                                                                 : NULL;
}

static struct anchor *anchor_named(struct reader *reader, const char *name)
{
    struct anchor *anchor;

    HASH_FIND_STR(reader->anchors, name, anchor);
    if (anchor == NULL) {
        anchor = xcalloc(1, sizeof(*anchor));
        anchor->name = xstrdup(name);
        HASH_ADD_KEYPTR(hh, reader->anchors, anchor->name, strlen(name), anchor);
    }
    return anchor;
}

static json_t *read_scalar(struct reader *reader, const char *tag)
{
    const char *text = (const char *)reader->event.data.scalar.value;
    bool typed = tag == NULL ? reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE
                             : tag[0] != '!' && strcmp(tag, YAML_STR_TAG) != 0;

    if (strlen(text) != reader->event.data.scalar.length)
        return REFUSE(reader, "a string may not hold U+0000");

    json_t *value = typed ? script_resolve_scalar(text) : json_string(text);
    return value != NULL ? value
                         : REFUSE(reader, "the number %.80s is out of range; quote it", text);
}

static json_t *read_list(struct reader *reader, unsigned depth)
{
    json_t *list = json_array();

    while (advance(reader)) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return list;
        if (json_array_append_new(list, read_value(reader, depth + 1)) != 0)
            break;
    }
    json_decref(list);
    return NULL;
}

/* Of several maps, the first wins. */
static bool merge(struct reader *reader, json_t *merged, json_t *source)
{
    size_t count = json_is_array(source) ? json_array_size(source) : 1;

    while (count-- > 0) {
        if (json_object_update(merged,
                               json_is_array(source) ? json_array_get(source, count) : source) != 0)
            return REFUSE(reader, "<< takes a map, or a list of maps");
    }
    return true;
}

/* A key that is no string becomes its JSON text. */
static void set_member(json_t *map, const json_t *key, json_t *value)
{
    char *text = json_is_string(key) ? NULL : json_dumps(key, JSON_ENCODE_ANY);

    json_object_set(map, text != NULL ? text : json_string_value(key), value);
    free(text);
}

static bool read_member(struct reader *reader, json_t *map, json_t *merged, unsigned depth)
{
    const yaml_event_t *event = &reader->event;
    bool merges = event->type == YAML_SCALAR_EVENT && event->data.scalar.plain_implicit &&
                  strcmp((const char *)event->data.scalar.value, "<<") == 0;
    json_t *key = read_value(reader, depth);
    json_t *value = NULL;

    if (json_is_object(key) || json_is_array(key))
        REFUSE(reader, "a key cannot be %s; if this is a {NAME}, quote it", value_type_name(key));
    else if (key != NULL && advance(reader))
        value = read_value(reader, depth);

    bool done = value != NULL && (!merges || merge(reader, merged, value));
    if (done && !merges)
        set_member(map, key, value);
    json_decref(key);
    json_decref(value);
    return done;
}

static json_t *read_map(struct reader *reader, unsigned depth)
{
    json_t *map = json_object();
    json_t *merged = json_object();
    json_t *whole = NULL;

    while (advance(reader)) {
        if (reader->event.type == YAML_MAPPING_END_EVENT) {
            bool has_merges = json_object_size(merged) > 0;

            if (has_merges)
                json_object_update(merged, map);
            whole = json_incref(has_merges ? merged : map);
            break;
        }
        if (!read_member(reader, map, merged, depth + 1))
            break;
    }
    json_decref(map);
    json_decref(merged);
    return whole;
}

/* CloudFormation's short forms, such as !Ref. Takes over `value`. */
static json_t *expand_short_form(const char *name, json_t *value)
{
    const char *text = json_string_value(value);
    const char *dot = text != NULL && strcmp(name, "GetAtt") == 0 ? strchr(text, '.') : NULL;
    bool bare = strcmp(name, "Ref") == 0 || strcmp(name, "Condition") == 0;

    if (dot != NULL) {
        json_t *parts = json_pack("[s%s]", text, (size_t)(dot - text), dot + 1);

        json_decref(value);
        value = parts;
    }
    return json_pack("{s+o}", bare ? "" : "Fn::", name, value);
}

static bool is_known_tag(const char *tag)
{
    static const char *const known[] = {YAML_STR_TAG,  YAML_INT_TAG, YAML_FLOAT_TAG, YAML_BOOL_TAG,
                                        YAML_NULL_TAG, YAML_SEQ_TAG, YAML_MAP_TAG};

    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(tag, known[i]) == 0)
            return true;
    }
    return tag[0] == '!' && text_is_utf8(span_of(tag));
}

static json_t *read_tagged(struct reader *reader, const char *tag, unsigned depth)
{
    yaml_event_type_t type = reader->event.type;
    size_t bytes = type == YAML_SCALAR_EVENT ? reader->event.data.scalar.length : 0;

    if (tag != NULL && !is_known_tag(tag))
        return REFUSE(reader, "the tag %.80s is not supported", tag);
    if (!admit(reader, (struct weight){1, bytes + (tag != NULL ? strlen(tag) : 0)}, depth))
        return NULL;

    json_t *value = type == YAML_SCALAR_EVENT           ? read_scalar(reader, tag)
                    : type == YAML_SEQUENCE_START_EVENT ? read_list(reader, depth)
                                                        : read_map(reader, depth);
    if (value == NULL || tag == NULL || tag[0] != '!' || tag[1] == '\0')
        return value;
    return expand_short_form(tag + 1, value);
}

static char *copy_of(const yaml_char_t *text)
{
    return text != NULL ? xstrdup((const char *)text) : NULL;
}

#define PROPERTY(event, name)                                                                      \
    ((event).type == YAML_SCALAR_EVENT           ? (event).data.scalar.name                        \
     : (event).type == YAML_SEQUENCE_START_EVENT ? (event).data.sequence_start.name                \
                                                 : (event).data.mapping_start.name)

/* Reads the value that starts at the present event. */
static json_t *read_value(struct reader *reader, unsigned depth)
{
    if (reader->event.type == YAML_ALIAS_EVENT)
        return read_alias(reader, depth);

    char *name = copy_of(PROPERTY(reader->event, anchor));
    char *tag = copy_of(PROPERTY(reader->event, tag));
    const struct weight before = reader->weight;
    const unsigned deepest_before = reader->deepest;

    reader->deepest = depth;
    json_t *value = read_tagged(reader, tag, depth);
    if (value != NULL && name != NULL) {
        struct anchor *anchor = anchor_named(reader, name);

        json_decref(anchor->value);
        anchor->value = json_incref(value);
        anchor->weight = (struct weight){reader->weight.values - before.values,
                                         reader->weight.bytes - before.bytes};
        anchor->height = reader->deepest - depth;
    }
    reader->deepest = MAX(reader->deepest, deepest_before);
    free(name);
    free(tag);
    return value;
}

/* Passes over an event that can be only one thing, such as the end of the document. */
static bool advance_twice(struct reader *reader)
{
    bool passed = advance(reader);

    return passed && advance(reader);
}

static json_t *read_document(struct reader *reader)
{
    if (!advance_twice(reader))
        return NULL;
    if (reader->event.type == YAML_STREAM_END_EVENT)
        return script_refuse(reader->fault, 0, "the file is empty");

    json_t *root = advance(reader) ? read_value(reader, 1) : NULL;
    if (root != NULL && advance_twice(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return root;
        REFUSE(reader, "a second document starts here; a file holds one");
    }
    json_decref(root);
    return NULL;
}

json_t *script_parse_yaml(struct span text, struct script_fault *fault)
{
    struct reader reader = {.text = text, .fault = fault};

    if (!yaml_parser_initialize(&reader.parser))
        return script_refuse(fault, 0, "out of memory");
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text.data, text.size);

    json_t *root = read_document(&reader);
    struct anchor *anchor = reader.anchors;
    HASH_CLEAR(hh, reader.anchors);
    for (struct anchor *next; anchor != NULL; anchor = next) {
        next = anchor->hh.next;
        json_decref(anchor->value);
        free(anchor->name);
        free(anchor);
    }
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return root;
}
