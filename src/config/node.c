/* node.c: build and search the tree of settings. Runs in the supervisor. */
#include "config/node.h"

#include <strings.h>

#include "base/alloc.h"

/* A map's index lives in the tree's memory too. */
#undef uthash_malloc
#define uthash_malloc(size) tree_allocate(tree, size)
#undef uthash_free
#define uthash_free(memory, size)

enum {
    DEPTH_MAX = 24, /* a pool's `config` must also fit in what msgpack-c can unpack */
    NODES_MAX = 100000,
};

static struct node *build(struct tree *tree, const struct document_node *model,
                          struct origin origin);

void *tree_allocate(struct tree *tree, size_t size)
{
    return tree_own(tree, xcalloc(1, size));
}

char *tree_copy(struct tree *tree, struct span bytes)
{
    return tree_own(tree, xmemdup(bytes.data, bytes.size));
}

void *tree_own(struct tree *tree, void *allocated)
{
    return xcheck(msgpack_zone_push_finalizer(tree->memory, free, allocated) ? allocated : NULL);
}

struct span tree_take(struct tree *tree, struct buf *bytes)
{
    const struct span copy = {xcheck(bytes->failed ? NULL : tree_copy(tree, buf_span(bytes))),
                              bytes->size};

    buf_release(bytes);
    return copy;
}

char *tree_where(struct tree *tree, struct origin origin)
{
    return tree_own(tree, origin.line > 0 ? xasprintf("%s:%u", origin.name, origin.line)
                                          : xstrdup(origin.name));
}

bool tree_refuse(struct tree *tree, struct origin origin, const char *format, ...)
{
    va_list args;

    buf_printf(tree->why, "%s: ", tree_where(tree, origin));
    va_start(args, format);
    buf_vprintf(tree->why, format, args);
    va_end(args);
    return false;
}

struct node *node_create(struct tree *tree, enum node_kind kind, struct origin origin)
{
    struct node *node = tree_allocate(tree, sizeof(*node));

    *node = (struct node){.kind = kind, .origin = origin};
    return node;
}

struct node *node_create_scalar(struct tree *tree, struct span text, struct origin origin)
{
    struct node *node = node_create(tree, NODE_SCALAR, origin);

    node->text = tree_copy(tree, text);
    return node;
}

void node_add(struct tree *tree, struct node *parent, const struct node *key, struct node *item)
{
    *(parent->last != NULL ? &parent->last->next : &parent->first) = item;
    parent->last = item;
    parent->count++;
    item->next = NULL;
    item->key = key;
    if (key != NULL)
        HASH_ADD_KEYPTR(hh, parent->index, key->text, strlen(key->text), item);
}

void node_reset(struct node *node, enum node_kind kind, struct origin origin)
{
    *node = (struct node){kind, origin, .next = node->next, .key = node->key, .hh = node->hh};
}

struct node *node_find(const struct node *map, const char *key)
{
    struct node *item = NULL;

    if (map != NULL)
        HASH_FIND_STR(map->index, key, item);
    return item;
}

struct node *node_item_at(struct tree *tree, struct node *map, const char *key,
                          struct origin origin)
{
    struct node *item = node_find(map, key);

    if (item == NULL) {
        item = node_create(tree, NODE_MAP, origin);
        node_add(tree, map, node_create_scalar(tree, span_of(key), origin), item);
    } else if (node_is_null(item)) {
        node_reset(item, NODE_MAP, item->origin);
    }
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
        node_add(tree, list, NULL, item);
    }
    return true;
}

/* Gives `map` what it lacks from a list of maps. The list is a copy, so its items can be moved. */
static void merge(struct tree *tree, struct node *map, const struct node *sources)
{
    for (const struct node *source = sources->first; source != NULL; source = source->next) {
        for (struct node *item = source->first, *next; item != NULL; item = next) {
            next = item->next;
            if (node_find(map, item->key->text) == NULL)
                node_add(tree, map, item->key, item);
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
            node_add(tree, map, key, item);
    }
    if (merged != NULL)
        merge(tree, map, merged);
    return true;
}

static struct node *build(struct tree *tree, const struct document_node *model,
                          struct origin origin)
{
    origin.line = model->line;

    struct node *node = node_create(tree, model->kind, origin);
    if (model->kind == NODE_SCALAR) {
        node->text = model->text;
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

    if (document_read(&document, text, &rules, tree->memory))
        return build_root(tree, &document, origin);
    origin.line = document.problem_line;
    return tree_refuse(tree, origin, "%s", document.problem);
}
