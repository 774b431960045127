/* node.h: the tree that the file and the flags are both read into, before it has a meaning. */
#ifndef MW_CONFIG_NODE_H
#define MW_CONFIG_NODE_H

#include <uthash.h>

#include "config/document.h"

#define TREE_BYTES_MAX (4 * MIB)

struct origin {
    const char *name;   /* the file, or the flag */
    unsigned line;      /* 0 for a flag */
    const char *folder; /* what a path written here is relative to */
    const char *anchor; /* the same for the server's own files, which stay where they were made */
};

struct node {
    enum node_kind kind;
    struct origin origin;
    char *text;
    bool quoted; /* a string, whatever it looks like */

    struct node *first, *last; /* the items of a list or a map */
    size_t count;
    struct node *index; /* of a map: its items by key */

    struct node *next;
    const struct node *key; /* a scalar, if this is an item of a map */
    UT_hash_handle hh;
};

/* Hears the first complaint about a node. */
struct tree {
    struct node *root;
    msgpack_zone *memory; /* of the nodes, and of all that the settings point to */
    struct buf *why;
};

/* Sets the root, unless the YAML holds no value. Aliases and merge keys become copies. */
bool tree_parse(struct tree *tree, struct span text, struct origin origin);

/* What these return lasts as long as the tree's memory. */
void *tree_allocate(struct tree *tree, size_t size);   /* zeroed */
char *tree_copy(struct tree *tree, struct span bytes); /* with a NUL after them */
void *tree_own(struct tree *tree, void *allocated);
struct span tree_take(struct tree *tree, struct buf *bytes); /* also with a NUL; empties `bytes` */

/* Says "FILE:LINE: " and the message. False, so that a reader can return it. */
bool tree_refuse(struct tree *tree, struct origin origin, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* "FILE:LINE", or the flag. */
char *tree_where(struct tree *tree, struct origin origin);

struct node *node_create(struct tree *tree, enum node_kind kind, struct origin origin);
struct node *node_create_scalar(struct tree *tree, struct span text, struct origin origin);

/* `key` is NULL for a list. In a map it must be new. */
void node_add(struct tree *tree, struct node *parent, const struct node *key, struct node *item);

/* Empties a node and gives it another kind and origin. It keeps its place in its parent. */
void node_reset(struct node *node, enum node_kind kind, struct origin origin);

/* NULL if there is no such key, or `map` is NULL or no map. */
struct node *node_find(const struct node *map, const char *key);

/* The item at `key` of a map, which is added as an empty map if there is none. */
struct node *node_item_at(struct tree *tree, struct node *map, const char *key,
                          struct origin origin);

/* Nothing at all, `~` or `null`. */
bool node_is_null(const struct node *node);

#endif
