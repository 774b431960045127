/* yaml_value.c: give a YAML document the meaning that it has to Kingpin. Runs in `mwpool run`. */
#include <stdlib.h>

#include "base/alloc.h"
#include "config/document.h"
#include "plan/script.h"

struct builder {
    struct script_fault *fault;
    json_t **anchored; /* by anchor, so that aliases share one value */
};

static json_t *build(struct builder *builder, const struct document_node *node);

static json_t *build_scalar(struct builder *builder, const struct document_node *node)
{
    json_t *value = node->quoted ? json_string(node->text) : script_resolve_scalar(node->text);

    return value != NULL
               ? value
               : script_refuse(builder->fault, node->line, "a number is out of range; quote it");
}

static json_t *build_list(struct builder *builder, const struct document_node *node)
{
    json_t *list = json_array();

    for (const struct document_node *item = node->first; item != NULL; item = item->next) {
        if (json_array_append_new(list, build(builder, item)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

/* Of several maps, the first wins. */
static bool merge(struct builder *builder, json_t *map, const struct document_node *key)
{
    json_t *sources = build(builder, key->next);

    for (size_t i = json_array_size(sources); i > 0; i--)
        json_object_update(map, json_array_get(sources, i - 1));
    json_decref(sources);
    return sources != NULL;
}

/* A key that is no string becomes its JSON text. A repeated one would drop what came before it,
 * which after a forgotten dash is a whole actor. */
static bool set_member(struct builder *builder, json_t *map, const struct document_node *key)
{
    json_t *name = build(builder, key);
    char *text = name == NULL || json_is_string(name) ? NULL : json_dumps(name, JSON_ENCODE_ANY);
    const char *spelling = text != NULL ? text : key->text;
    bool done = false;

    if (name != NULL && json_object_get(map, spelling) != NULL)
        script_refuse(builder->fault, key->line, "the key \"%.80s\" is repeated", spelling);
    else if (name != NULL)
        done = json_object_set_new(map, spelling, build(builder, key->next)) == 0;
    free(text);
    json_decref(name);
    return done;
}

/* What is merged comes first, and the map's own keys override it. */
static json_t *build_map(struct builder *builder, const struct document_node *node)
{
    json_t *map = json_object();
    json_t *own = json_object();
    bool done = true;

    for (const struct document_node *key = node->first; done && key != NULL; key = key->next->next)
        done = !key->merges || merge(builder, map, key);
    for (const struct document_node *key = node->first; done && key != NULL; key = key->next->next)
        done = key->merges || set_member(builder, own, key);
    json_object_update(map, own);
    json_decref(own);
    if (done)
        return map;
    json_decref(map);
    return NULL;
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

static json_t *build(struct builder *builder, const struct document_node *node)
{
    if (builder->anchored[node->anchor] != NULL)
        return json_incref(builder->anchored[node->anchor]);

    json_t *value = node->kind == NODE_SCALAR ? build_scalar(builder, node)
                    : node->kind == NODE_LIST ? build_list(builder, node)
                                              : build_map(builder, node);
    if (value != NULL && node->tag != NULL)
        value = expand_short_form(node->tag, value);
    if (node->anchor != 0)
        builder->anchored[node->anchor] = json_incref(value);
    return value;
}

static json_t *build_document(const struct document *document, struct script_fault *fault)
{
    if (document->first == NULL)
        return script_refuse(fault, 0, "the file is empty");
    if (document->first->next != NULL)
        return script_refuse(fault, document->first->next->line,
                             "a second document starts here; a file holds one");

    struct builder builder = {fault, xcalloc(document->anchors + 1, sizeof(json_t *))};
    json_t *root = build(&builder, document->first->first);
    for (unsigned i = 1; i <= document->anchors; i++)
        json_decref(builder.anchored[i]);
    free(builder.anchored);
    return root;
}

json_t *script_parse_yaml(struct span text, struct script_fault *fault)
{
    static const struct document_rules rules = {SCRIPT_DEPTH_MAX, SCRIPT_VALUES_MAX,
                                                SCRIPT_BYTES_MAX, .local_tags = true};
    msgpack_zone *memory = xcheck(msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE));
    struct document document;
    struct buf hint = {0};
    json_t *root = NULL;

    if (document_read(&document, text, &rules, memory)) {
        root = build_document(&document, fault);
    } else {
        document_mention_invisibles(text, &hint);
        script_refuse(fault, document.problem_line, "%s%s", document.problem, buf_text(&hint));
    }
    buf_release(&hint);
    msgpack_zone_free(memory);
    return root;
}
