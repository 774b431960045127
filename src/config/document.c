/* document.c: turn libyaml's events into nodes, within fixed limits. Runs in the supervisor.
 * libyaml's own loader accepts duplicate keys and any depth, so it is not used. */
#include "config/document.h"

#include <yaml.h>

#include "base/alloc.h"

enum {
    DEPTH_MAX = 24, /* a pool's `config` must also fit in what msgpack-c can unpack */
    NODES_MAX = 100000,
};

struct anchor {
    char *name;
    const struct node *node;
    UT_hash_handle hh;
};

struct reader {
    struct tree *tree;
    struct span text;
    yaml_parser_t parser;
    yaml_event_t event;
    struct origin origin; /* of the event */
    struct anchor *anchors;
    size_t nodes; /* so far, with each alias counted as what it stands for */
    size_t bytes;
};

static struct node *read_node(struct reader *reader, unsigned depth);

static unsigned line_at(struct span text, size_t offset)
{
    unsigned line = 1;

    for (size_t i = 0; i < MIN(offset, text.size); i++)
        line += text.data[i] == '\n';
    return line;
}

static bool refuse_encoding(struct reader *reader)
{
    reader->origin.line = line_at(reader->text, reader->parser.problem_offset);
    return tree_refuse(reader->tree, reader->origin, "%s; save the file as UTF-8 text",
                       reader->parser.problem);
}

static bool refuse_syntax(struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;

    if (parser->problem == NULL)
        return tree_refuse(reader->tree, reader->origin, "out of memory");
    if (parser->error == YAML_READER_ERROR)
        return refuse_encoding(reader);
    reader->origin.line = (unsigned)parser->problem_mark.line + 1;
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t')
        return tree_refuse(reader->tree, reader->origin, "a tab; YAML is indented with spaces");
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '`')
        return tree_refuse(reader->tree, reader->origin, "a backquote; is this Markdown's fence?");
    if (strstr(parser->problem, "invalid Unicode character escape") != NULL)
        return tree_refuse(reader->tree, reader->origin,
                           "YAML has no surrogate pairs, nor codes past U+10FFFF; write the "
                           "character itself, or escape it as in \\U0001F600");
    if (parser->context == NULL)
        return tree_refuse(reader->tree, reader->origin, "bad YAML: %s", parser->problem);
    return tree_refuse(reader->tree, reader->origin, "bad YAML: %s, %s from line %zu%s",
                       parser->problem, parser->context, parser->context_mark.line + 1,
                       strstr(parser->context, "alias") != NULL ? "; put a glob in quotes" : "");
}

static bool advance(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    if (!yaml_parser_parse(&reader->parser, &reader->event))
        return refuse_syntax(reader);
    reader->origin.line = (unsigned)reader->event.start_mark.line + 1;
    return true;
}

/* Accounts for one more node. */
static bool admit(struct reader *reader, size_t bytes, unsigned depth)
{
    reader->bytes += bytes;
    if (++reader->nodes > NODES_MAX || reader->bytes > DOCUMENT_BYTES_MAX)
        return tree_refuse(reader->tree, reader->origin,
                           "too large: with its aliases expanded, a file may hold %d values "
                           "and %zuM of text",
                           NODES_MAX, DOCUMENT_BYTES_MAX / MIB);
    return depth <= DEPTH_MAX ||
           tree_refuse(reader->tree, reader->origin, "nested more than %d deep", DEPTH_MAX);
}

static struct node *copy(struct reader *reader, const struct node *model, unsigned depth)
{
    size_t key_bytes = model->key != NULL ? strlen(model->key->text) : 0;

    if (!admit(reader, key_bytes + (model->text != NULL ? strlen(model->text) : 0), depth))
        return NULL;

    struct node *node = node_create(reader->tree, model->kind, model->origin);
    node->text = model->text != NULL ? xstrdup(model->text) : NULL;
    node->quoted = model->quoted;
    for (size_t i = 0; i < model->count; i++) {
        struct node *item = copy(reader, model->items[i], depth + 1);

        if (item == NULL)
            return NULL;
        node_add(node, model->items[i]->key, item);
    }
    return node;
}

static struct node *read_alias(struct reader *reader, unsigned depth)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    struct anchor *anchor = NULL;

    HASH_FIND_STR(reader->anchors, name, anchor);
    if (anchor != NULL && anchor->node != NULL)
        return copy(reader, anchor->node, depth);
    tree_refuse(reader->tree, reader->origin, "the alias *%s %s", name,
                anchor != NULL ? "is inside its own anchor" : "has no anchor before it");
    return NULL;
}

static struct anchor *open_anchor(struct reader *reader, const char *name)
{
    struct anchor *anchor = NULL;

    HASH_FIND_STR(reader->anchors, name, anchor);
    if (anchor == NULL) {
        anchor = xcalloc(1, sizeof(*anchor));
        anchor->name = xstrdup(name);
        HASH_ADD_STR(reader->anchors, name, anchor);
    }
    anchor->node = NULL;
    return anchor;
}

static bool check_tag(struct reader *reader, const char *tag)
{
    static const char *const known[] = {
        "!",          YAML_STR_TAG,   YAML_NULL_TAG, YAML_BOOL_TAG,
        YAML_INT_TAG, YAML_FLOAT_TAG, YAML_SEQ_TAG,  YAML_MAP_TAG,
    };

    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (tag == NULL || strcmp(tag, known[i]) == 0)
            return true;
    }
    return tree_refuse(reader->tree, reader->origin,
                       "the tag %s is not supported; put text that starts with ! in quotes", tag);
}

static struct node *read_scalar(struct reader *reader, unsigned depth)
{
    const yaml_event_t *event = &reader->event;
    struct span text = {(const char *)event->data.scalar.value, event->data.scalar.length};
    const char *tag = (const char *)event->data.scalar.tag;

    if (!check_tag(reader, tag) || !admit(reader, text.size, depth))
        return NULL;
    if (strlen(text.data) != text.size) {
        tree_refuse(reader->tree, reader->origin, "text cannot hold a NUL character");
        return NULL;
    }
    struct node *node = node_create_scalar(reader->tree, text, reader->origin);
    if (tag == NULL)
        node->quoted = event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    else
        node->quoted = strcmp(tag, "!") == 0 || strcmp(tag, YAML_STR_TAG) == 0;
    return node;
}

static bool read_items(struct reader *reader, struct node *list, unsigned depth)
{
    while (advance(reader)) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return true;

        struct node *item = read_node(reader, depth + 1);
        if (item == NULL)
            return false;
        node_add(list, NULL, item);
    }
    return false;
}

/* Gives `map` what it lacks from the value of its `<<`: a map, or a list of them. */
static bool merge(struct reader *reader, struct node *map, const struct node *from, unsigned depth)
{
    if (from->kind == NODE_SCALAR)
        return tree_refuse(reader->tree, from->origin, "<< takes a map, or a list of maps");
    for (size_t i = 0; i < from->count; i++) {
        const struct node *model = from->items[i];

        if (from->kind == NODE_LIST) {
            if (!merge(reader, map, model, depth))
                return false;
        } else if (node_find(map, model->key->text) == NULL) {
            struct node *item = copy(reader, model, depth + 1);

            if (item == NULL)
                return false;
            node_add(map, model->key, item);
        }
    }
    return true;
}

static bool read_members(struct reader *reader, struct node *map, unsigned depth)
{
    struct node *merged = NULL;

    while (advance(reader)) {
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return merged == NULL || merge(reader, map, merged, depth);

        const struct node *key = read_node(reader, depth + 1);
        if (key == NULL)
            return false;
        if (key->kind != NODE_SCALAR)
            return tree_refuse(reader->tree, key->origin, "a list or a map cannot be a key");

        bool merges = !key->quoted && strcmp(key->text, "<<") == 0;
        const struct node *twin = merges ? merged : node_find(map, key->text);
        if (twin != NULL)
            return tree_refuse(reader->tree, key->origin,
                               "duplicate key \"%.80s\"; it is also on line %u", key->text,
                               twin->key->origin.line);

        struct node *item = advance(reader) ? read_node(reader, depth + 1) : NULL;
        if (item == NULL)
            return false;
        item->key = key;
        if (merges)
            merged = item;
        else
            node_add(map, key, item);
    }
    return false;
}

static struct node *read_collection(struct reader *reader, unsigned depth)
{
    const yaml_event_t *event = &reader->event;
    bool is_map = event->type == YAML_MAPPING_START_EVENT;
    const void *tag = is_map ? event->data.mapping_start.tag : event->data.sequence_start.tag;

    if (!check_tag(reader, tag) || !admit(reader, 0, depth))
        return NULL;

    struct node *node = node_create(reader->tree, is_map ? NODE_MAP : NODE_LIST, reader->origin);
    return (is_map ? read_members : read_items)(reader, node, depth) ? node : NULL;
}

static const char *anchor_name(const yaml_event_t *event)
{
    if (event->type == YAML_SCALAR_EVENT)
        return (const char *)event->data.scalar.anchor;
    if (event->type == YAML_MAPPING_START_EVENT)
        return (const char *)event->data.mapping_start.anchor;
    return (const char *)event->data.sequence_start.anchor;
}

/* Reads the value that starts at the current event, and stops at its last. */
static struct node *read_node(struct reader *reader, unsigned depth)
{
    if (reader->event.type == YAML_ALIAS_EVENT)
        return read_alias(reader, depth);

    const char *name = anchor_name(&reader->event);
    struct anchor *anchor = name != NULL ? open_anchor(reader, name) : NULL;
    struct node *node = reader->event.type == YAML_SCALAR_EVENT ? read_scalar(reader, depth)
                                                                : read_collection(reader, depth);
    if (anchor != NULL)
        anchor->node = node;
    return node;
}

static bool read_stream(struct reader *reader)
{
    while (advance(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;

        struct node *root = advance(reader) ? read_node(reader, 0) : NULL;
        if (root == NULL)
            return false;
        if (node_is_null(root))
            continue;
        if (reader->tree->root != NULL)
            return tree_refuse(reader->tree, root->origin,
                               "a second document starts here; remove the --- before it");
        reader->tree->root = root;
    }
    return false;
}

static void forget_anchors(struct reader *reader)
{
    struct anchor *anchor = reader->anchors;

    HASH_CLEAR(hh, reader->anchors);
    while (anchor != NULL) {
        struct anchor *next = anchor->hh.next;

        free(anchor->name);
        free(anchor);
        anchor = next;
    }
}

void document_mention_invisibles(struct span text, struct buf *why)
{
    const char *found = text.size > 0 ? memmem(text.data, text.size, "\xc2\xa0", 2) : NULL;

    if (found != NULL)
        buf_printf(why, " (line %u has a no-break space, which is no space to YAML)",
                   line_at(text, (size_t)(found - text.data)));
}

bool document_parse(struct tree *tree, struct span text, struct origin origin)
{
    struct reader reader = {.tree = tree, .text = text, .origin = origin};

    /* Most likely a write that failed or is not done: a reload must not take it for a wish. */
    if (text.size == 0)
        return tree_refuse(tree, origin, "the file is empty; write {} to take every default");
    if (!yaml_parser_initialize(&reader.parser))
        return tree_refuse(tree, origin, "out of memory");
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text.data, text.size);

    bool ok = read_stream(&reader);
    forget_anchors(&reader);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return ok;
}
