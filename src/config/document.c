/* document.c: turn libyaml's events into nodes. Its own loader has no limits, so it is not used. */
#include "config/document.h"

#include <stdio.h>
#include <uthash.h>
#include <yaml.h>

#include "base/alloc.h"
#include "base/text.h"

#define PROPERTY(event, name)                                                                      \
    (const char *)((event).type == YAML_SCALAR_EVENT           ? (event).data.scalar.name          \
                   : (event).type == YAML_SEQUENCE_START_EVENT ? (event).data.sequence_start.name  \
                                                               : (event).data.mapping_start.name)

/* Of a value with its aliases expanded. */
struct size {
    size_t values;
    size_t bytes;
    unsigned depth;
};

struct anchor {
    const struct document_node *node; /* NULL until its end */
    struct size size;
    UT_hash_handle hh;
};

struct reader {
    struct document *document;
    const struct document_rules *rules;
    struct span text;
    msgpack_zone *memory;
    yaml_parser_t parser;
    yaml_event_t event;
    struct anchor *anchors;
    struct size size; /* so far; the depth is the greatest inside the value that is being read */
};

static bool read_node(struct reader *reader, struct document_node *node, unsigned depth);

static PRINTF_LIKE(3, 4) bool refuse(struct reader *reader, size_t line, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    (void)vsnprintf(reader->document->problem, sizeof(reader->document->problem), format, args);
    va_end(args);
    reader->document->problem_line = (unsigned)line;
    return false;
}

static void *allocate(struct reader *reader, size_t size)
{
    return memset(xcheck(msgpack_zone_malloc(reader->memory, size)), 0, size);
}

static char *keep(struct reader *reader, struct span text)
{
    return memcpy(allocate(reader, text.size + 1), text.data, text.size);
}

static bool refuse_syntax(struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;
    const size_t line = parser->problem_mark.line + 1;

    if (parser->problem == NULL)
        return refuse(reader, 0, "out of memory");
    if (parser->error == YAML_READER_ERROR)
        return refuse(reader, text_line_at(reader->text, parser->problem_offset),
                      "%s; save the file as UTF-8 text", parser->problem);
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t')
        return refuse(reader, line, "a tab; YAML is indented with spaces");
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '`')
        return refuse(reader, line, "a backquote; is this Markdown's fence?");
    if (strstr(parser->problem, "invalid Unicode character escape") != NULL)
        return refuse(reader, line,
                      "YAML has no surrogate pairs, nor codes past U+10FFFF; write the "
                      "character itself, or escape it as in \\U0001F600");
    if (parser->context == NULL)
        return refuse(reader, line, "bad YAML: %s", parser->problem);
    return refuse(reader, line, "bad YAML: %s, %s from line %zu%s", parser->problem,
                  parser->context, parser->context_mark.line + 1,
                  strstr(parser->context, "alias") != NULL ? "; put a glob in quotes" : "");
}

static bool advance(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    return yaml_parser_parse(&reader->parser, &reader->event) || refuse_syntax(reader);
}

static bool admit(struct reader *reader, unsigned line, struct size size)
{
    const struct document_rules *rules = reader->rules;

    reader->size.values += size.values;
    reader->size.bytes += size.bytes;
    reader->size.depth = MAX(reader->size.depth, size.depth);
    if (reader->size.values > rules->values_max || reader->size.bytes > rules->bytes_max)
        return refuse(reader, line,
                      "too large: with its aliases expanded, a file may hold %zu values and %s of "
                      "text",
                      rules->values_max, text_size(rules->bytes_max).text);
    return size.depth <= rules->depth_max ||
           refuse(reader, line, "nested more than %u deep", rules->depth_max);
}

static bool read_alias(struct reader *reader, struct document_node *node, unsigned depth)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    const unsigned line = node->line;
    struct anchor *anchor = NULL;

    HASH_FIND_STR(reader->anchors, name, anchor);
    if (anchor == NULL || anchor->node == NULL)
        return refuse(reader, line, "the alias *%.80s %s", name,
                      anchor != NULL ? "is inside its own anchor" : "has no anchor before it");
    *node = *anchor->node;
    node->next = NULL;

    struct size size = anchor->size;
    size.depth += depth;
    return admit(reader, line, size);
}

static struct anchor *open_anchor(struct reader *reader, const char *name)
{
    struct anchor *anchor = NULL;

    HASH_FIND_STR(reader->anchors, name, anchor);
    if (anchor == NULL) {
        const char *key = keep(reader, span_of(name));

        anchor = allocate(reader, sizeof(*anchor));
        HASH_ADD_KEYPTR(hh, reader->anchors, key, strlen(key), anchor);
    }
    anchor->node = NULL;
    return anchor;
}

static bool read_tag(struct reader *reader, struct document_node *node, const char *tag)
{
    static const char *const known[] = {
        "!",          YAML_STR_TAG,   YAML_NULL_TAG, YAML_BOOL_TAG,
        YAML_INT_TAG, YAML_FLOAT_TAG, YAML_SEQ_TAG,  YAML_MAP_TAG,
    };

    node->quoted = tag[0] == '!' || strcmp(tag, YAML_STR_TAG) == 0;
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (strcmp(tag, known[i]) == 0)
            return true;
    }
    if (!reader->rules->local_tags || tag[0] != '!' || !text_is_utf8(span_of(tag))) {
        static const char standard[] = "tag:yaml.org,2002:"; /* which is written !! */
        const size_t skip = strncmp(tag, standard, strlen(standard)) == 0 ? strlen(standard) : 0;

        return refuse(reader, node->line,
                      "the tag %s%.80s is not supported; put text that starts with ! in quotes",
                      skip > 0 ? "!!" : "", tag + skip);
    }
    node->tag = keep(reader, span_of(tag + 1));
    return admit(reader, node->line, (struct size){.bytes = strlen(tag)});
}

static bool read_scalar(struct reader *reader, struct document_node *node)
{
    const yaml_event_t *event = &reader->event;
    const struct span text = {(const char *)event->data.scalar.value, event->data.scalar.length};

    if (strlen(text.data) != text.size)
        return refuse(reader, node->line, "text cannot hold a NUL character");
    if (event->data.scalar.tag == NULL)
        node->quoted = event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    node->text = keep(reader, text);
    node->merges = !node->quoted && span_is(text, "<<");
    return admit(reader, node->line, (struct size){.bytes = text.size});
}

/* Makes the value of a `<<` a list of maps. */
static bool check_merge(struct reader *reader, struct document_node *key,
                        struct document_node **value)
{
    if ((*value)->kind != NODE_LIST || (*value)->tag != NULL) {
        struct document_node *list = allocate(reader, sizeof(*list));

        *list = (struct document_node){.kind = NODE_LIST, .line = key->line, .first = *value};
        *value = list;
    }
    for (const struct document_node *map = (*value)->first; map != NULL; map = map->next) {
        if (map->kind != NODE_MAP && map->tag == NULL)
            return refuse(reader, map->line, "<< takes a map, or a list of maps");
    }
    return true;
}

/* Reads a list's or a map's items, up to the event that ends it. */
static bool read_items(struct reader *reader, struct document_node *parent, unsigned depth)
{
    struct document_node *last = NULL;

    for (size_t count = 0; advance(reader); count++) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT ||
            reader->event.type == YAML_MAPPING_END_EVENT)
            return true;

        struct document_node *item = allocate(reader, sizeof(*item));
        const bool is_key = parent->kind == NODE_MAP && count % 2 == 0;
        if (!read_node(reader, item, depth + 1))
            return false;
        if (is_key && (item->kind != NODE_SCALAR || item->tag != NULL))
            return refuse(reader, item->line,
                          "a list or a map cannot be a key; if this is a {NAME}, quote it");
        if (parent->kind == NODE_MAP && !is_key && last->merges &&
            !check_merge(reader, last, &item))
            return false;
        *(last != NULL ? &last->next : &parent->first) = item;
        last = item;
    }
    return false;
}

static bool read_content(struct reader *reader, struct document_node *node, unsigned depth)
{
    const char *tag = PROPERTY(reader->event, tag);

    if ((tag != NULL && !read_tag(reader, node, tag)) ||
        !admit(reader, node->line, (struct size){.values = 1, .depth = depth}))
        return false;
    if (reader->event.type == YAML_SCALAR_EVENT)
        return read_scalar(reader, node);
    node->kind = reader->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    return read_items(reader, node, depth);
}

/* Reads the value that starts at the current event, and stops at its last. */
static bool read_node(struct reader *reader, struct document_node *node, unsigned depth)
{
    node->line = (unsigned)reader->event.start_mark.line + 1;
    if (reader->event.type == YAML_ALIAS_EVENT)
        return read_alias(reader, node, depth);

    const char *name = PROPERTY(reader->event, anchor);
    if (name == NULL)
        return read_content(reader, node, depth);

    struct anchor *anchor = open_anchor(reader, name);
    const struct size before = reader->size;
    reader->size.depth = depth;
    if (!read_content(reader, node, depth))
        return false;
    node->anchor = ++reader->document->anchors;
    anchor->node = node;
    anchor->size = (struct size){reader->size.values - before.values,
                                 reader->size.bytes - before.bytes, reader->size.depth - depth};
    reader->size.depth = MAX(reader->size.depth, before.depth);
    return true;
}

static bool read_stream(struct reader *reader)
{
    const struct document_node **end = &reader->document->first;

    while (advance(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;

        struct document_node *start = allocate(reader, sizeof(*start));
        struct document_node *root = allocate(reader, sizeof(*root));
        *start = (struct document_node){
            .kind = NODE_LIST, .line = (unsigned)reader->event.start_mark.line + 1, .first = root};
        *end = start;
        end = &start->next;
        if (!advance(reader) || !read_node(reader, root, 0))
            return false;
    }
    return false;
}

bool document_read(struct document *document, struct span text, const struct document_rules *rules,
                   msgpack_zone *memory)
{
    struct reader reader = {document, rules, text, memory};

    *document = (struct document){0};
    if (!yaml_parser_initialize(&reader.parser))
        return refuse(&reader, 0, "out of memory");
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text.data, text.size);

    bool ok = read_stream(&reader);
    HASH_CLEAR(hh, reader.anchors);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return ok;
}

/* They come with text that is copied from a page, and the parser gives up some lines later. */
void document_mention_invisibles(struct span text, struct buf *why)
{
    const char *found = text.size > 0 ? memmem(text.data, text.size, "\xc2\xa0", 2) : NULL;

    if (found != NULL)
        buf_printf(why, " (line %u has a no-break space, which is no space to YAML)",
                   text_line_at(text, (size_t)(found - text.data)));
}
