/* node.c: build and search the tree of settings. Runs in the supervisor. */
#include "config/node.h"

#include <strings.h>

#include "base/alloc.h"

enum {
    DEPTH_MAX = 24, /* a pool's `config` must also fit in what msgpack-c can unpack */
    NODES_MAX = 100000,
};

static struct node *build(struct tree *tree, const struct document_node *model,
                          struct origin origin);

static void empty(struct node *node)
{
    HASH_CLEAR(hh, node->index);
    free(node->items);
    free(node->text);
    node->items = NULL;
    node->text = NULL;
    node->count = 0;
    node->quoted = false;
}

void tree_release(struct tree *tree)
{
    /* A map's index is reached through its items, so all are emptied before any is freed. */
    for (struct node *node = tree->newest; node != NULL; node = node->older)
        empty(node);
    while (tree->newest != NULL) {
        struct node *node = tree->newest;

        tree->newest = node->older;
        free(node);
    }
    tree->root = NULL;
}

char *origin_text(struct origin origin)
{
    return origin.line > 0 ? xasprintf("%s:%u", origin.name, origin.line) : xstrdup(origin.name);
}

bool tree_refuse(struct tree *tree, struct origin origin, const char *format, ...)
{
    char *where = origin_text(origin);
    va_list args;

    buf_printf(tree->why, "%s: ", where);
    free(where);
    va_start(args, format);
    buf_vprintf(tree->why, format, args);
    va_end(args);
    return false;
}

struct node *node_create(struct tree *tree, enum node_kind kind, struct origin origin)
{
    struct node *node = xmalloc(sizeof(*node));

    *node = (struct node){.kind = kind, .origin = origin, .older = tree->newest};
    tree->newest = node;
    return node;
}

struct node *node_create_scalar(struct tree *tree, struct span text, struct origin origin)
{
    struct node *node = node_create(tree, NODE_SCALAR, origin);

    node->text = xmemdup(text.data, text.size);
    return node;
}

void node_add(struct node *parent, const struct node *key, struct node *item)
{
    if ((parent->count & (parent->count - 1)) == 0) /* full at each power of two */
        parent->items = xreallocarray(parent->items, 2 * parent->count, sizeof(*parent->items));
    parent->items[parent->count++] = item;
    item->key = key;
    if (key != NULL)
        HASH_ADD_KEYPTR(hh, parent->index, key->text, strlen(key->text), item);
}

void node_reset(struct node *node, enum node_kind kind, struct origin origin)
{
    empty(node);
    node->kind = kind;
    node->origin = origin;
}

struct node *node_find(const struct node *map, const char *key)
{
    struct node *item = NULL;

    if (map != NULL)
        HASH_FIND_STR(map->index, key, item);
    return item;
}

bool node_is_null(const struct node *node)
{
    return node->kind == NODE_SCALAR && !node->quoted &&
           (node->text[0] == '\0' || strcmp(node->text, "~") == 0 ||
            strcasecmp(node->text, "null") == 0);
}

static bool build_items(struct tree *tree, struct node *list, const struct document_node *model)
{
    for (; model != NULL; model = model->next) {
        struct node *item = build(tree, model, list->origin);

        if (item == NULL)
            return false;
        node_add(list, NULL, item);
    }
    return true;
}

/* Gives `map` what it lacks from a list of maps. The list is a copy, so its items can be moved. */
static void merge(struct node *map, const struct node *sources)
{
    for (size_t i = 0; i < sources->count; i++) {
        struct node *source = sources->items[i];

        HASH_CLEAR(hh, source->index);
        for (size_t j = 0; j < source->count; j++) {
            if (node_find(map, source->items[j]->key->text) == NULL)
                node_add(map, source->items[j]->key, source->items[j]);
        }
    }
}

static bool build_members(struct tree *tree, struct node *map, const struct document_node *model)
{
    struct node *merged = NULL;

    for (; model != NULL; model = model->next->next) {
        const struct node *key = build(tree, model, map->origin);
        const struct node *twin = model->merges ? merged : node_find(map, key->text);

        if (twin != NULL)
            return tree_refuse(tree, key->origin, "duplicate key \"%.80s\"; it is also on line %u",
                               key->text, twin->key->origin.line);

        struct node *item = build(tree, model->next, map->origin);
        if (item == NULL)
            return false;
        item->key = key;
        if (model->merges)
            merged = item;
        else
            node_add(map, key, item);
    }
    if (merged != NULL)
        merge(map, merged);
    return true;
}

static struct node *build(struct tree *tree, const struct document_node *model,
                          struct origin origin)
{
    origin.line = model->line;

    struct node *node = node_create(tree, model->kind, origin);
    if (model->kind == NODE_SCALAR) {
        node->text = xstrdup(model->text);
        node->quoted = model->quoted;
        return node;
    }
    return (model->kind == NODE_MAP ? build_members : build_items)(tree, node, model->first) ? node
                                                                                             : NULL;
}

/* Documents that hold nothing, as after a last `---`, do not count. */
static bool build_root(struct tree *tree, const struct document *document, struct origin origin)
{
    for (const struct document_node *each = document->first; each != NULL; each = each->next) {
        struct node *root = build(tree, each->first, origin);

        if (root == NULL)
            return false;
        if (node_is_null(root))
            continue;
        if (tree->root != NULL)
            return tree_refuse(tree, root->origin,
                               "a second document starts here; remove the --- before it");
        tree->root = root;
    }
    return true;
}

bool tree_parse(struct tree *tree, struct span text, struct origin origin)
{
    static const struct document_rules rules = {DEPTH_MAX, NODES_MAX, TREE_BYTES_MAX};
    struct document document;

    /* Most likely a write that failed or is not done: a reload must not take it for a wish. */
    if (text.size == 0)
        return tree_refuse(tree, origin, "the file is empty; write {} to take every default");

    bool ok = document_read(&document, text, &rules);
    origin.line = document.problem_line;
    ok = ok ? build_root(tree, &document, origin)
            : tree_refuse(tree, origin, "%s", document.problem);
    document_release(&document);
    return ok;
}
