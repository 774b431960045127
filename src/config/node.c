/* node.c: build and search the tree of settings. Runs in the supervisor. */
#include "config/node.h"

#include <strings.h>

#include "base/alloc.h"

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
